#include "muster/learning/algorithm.h"

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "muster/base/status.h"
#include "muster/builder/array.h"
#include "muster/builder/math.h"

namespace muster {
namespace {

using Kind = Algorithm::Kind;

constexpr std::array<std::string_view, 9> kNames = {"fedavg",   "fedprox", "fedavgm",
                                                    "fedadam",  "fedyogi", "fedadagrad",
                                                    "scaffold", "fednova", "fedbuff"};

bool IsAdaptive(Kind kind) {
  return kind == Kind::kFedAdam || kind == Kind::kFedYogi || kind == Kind::kFedAdagrad;
}

bool IsUsuallyWeighted(Kind kind) { return kind != Kind::kScaffold && kind != Kind::kFedBuff; }

// The functions below take an algorithm that is completed.

Expr Scaled(const Algorithm& algorithm, const Expr& update) {
  return algorithm.server_learning_rate == 1 ? update : *algorithm.server_learning_rate * update;
}

// Hsu, Qi and Brown (2019). The momentum is of the gradient, which is minus the update.
void AddMomentum(const Algorithm& algorithm, AlgorithmHooks& hooks) {
  hooks.server_state = [](const Expr& weights) {
    return Tuple({{"momentum", ZerosLike(weights)}});
  };
  hooks.server_step = [algorithm](const ServerView& server) -> ServerStep {
    const Expr momentum = *algorithm.server_momentum * server.state["momentum"] - server.update;
    return {server.weights - Scaled(algorithm, momentum), Tuple({{"momentum", momentum}})};
  };
}

Expr NextSquares(const Algorithm& algorithm, const Expr& squares, const Expr& square) {
  if (algorithm.kind == Kind::kFedAdagrad) return squares + square;
  const double beta2 = *algorithm.adam_beta2;
  if (algorithm.kind == Kind::kFedAdam) return beta2 * squares + (1 - beta2) * square;
  return squares - (1 - beta2) * square * Sign(squares - square);
}

// Algorithm 2 of Reddi et al. (2021).
void AddAdaptivity(const Algorithm& algorithm, AlgorithmHooks& hooks) {
  const bool corrects = algorithm.bias_correction.value_or(false);
  const double epsilon = *algorithm.adam_epsilon;
  hooks.server_state = [=](const Expr& weights) {
    const Expr zeros = ZerosLike(weights);
    return Tuple({{"momentum", zeros},
                  {"squares", corrects ? zeros : zeros + epsilon * epsilon},
                  {"steps", 0}});
  };
  hooks.server_step = [=](const ServerView& server) -> ServerStep {
    const double beta1 = *algorithm.server_momentum;
    const Expr steps = server.state["steps"] + 1;
    const Expr momentum = beta1 * server.state["momentum"] - (1 - beta1) * server.update;
    const Expr squares = NextSquares(algorithm, server.state["squares"], Square(server.update));
    Expr rate = *algorithm.server_learning_rate;
    if (corrects) {
      // Both averages start at zero, and the rate makes up for that.
      const Expr age = Cast(steps, DType::kFloat64);
      rate = Cast(rate * Sqrt(1 - Pow(*algorithm.adam_beta2, age)) / (1 - Pow(beta1, age)),
                  server.clients.dtype());
    }
    return {server.weights - rate * momentum / (Sqrt(squares) + epsilon),
            Tuple({{"momentum", momentum}, {"squares", squares}, {"steps", steps}})};
  };
}

// Option II of Karimireddy et al. (2020). The server's state is c, and a client's is its c_i.
void AddControlVariates(const Algorithm& algorithm, AlgorithmHooks& hooks) {
  hooks.server_state = hooks.client_state = ZerosLike;
  hooks.broadcast = [](const Expr& state) { return state; };
  // The variates measure whole steps. Added to the gradient, momentum would amplify them again.
  hooks.after_step = [](const ClientView& client) {
    return client.weights - client.rate * (client.server - client.state);
  };
  hooks.send = [](const ClientView& client) -> ClientMessage {
    // At a rate of 0 a client learns nothing of its gradient, so its variate stays.
    const Expr moves = Sign(client.rate);
    const Expr change =
        (client.start - client.weights) / (client.steps * client.rate + (1 - moves)) -
        moves * client.server;
    return {.sum = change, .state = client.state + change};
  };
  hooks.server_step = [algorithm](const ServerView& server) -> ServerStep {
    return {server.weights + Scaled(algorithm, server.update),
            server.state + server.sum / server.clients};
  };
}

// Wang et al. (2020).
void AddNormalization(const Algorithm& algorithm, AlgorithmHooks& hooks) {
  hooks.send = [](const ClientView& client) -> ClientMessage {
    return {.update = (client.weights - client.start) / client.effective_steps,
            .mean = client.effective_steps};
  };
  hooks.server_step = [algorithm](const ServerView& server) -> ServerStep {
    return {server.weights + Scaled(algorithm, server.mean) * server.update};
  };
}

// Nguyen et al. (2022).
void AddBuffering(const Algorithm& algorithm, AlgorithmHooks& hooks) {
  hooks.buffering = {algorithm.buffer_size, algorithm.speeds};
  hooks.send = [](const ClientView& client) -> ClientMessage {
    return {.update = (client.weights - client.start) / Sqrt(1 + client.staleness)};
  };
}

void CountClientsAlike(AlgorithmHooks& hooks) {
  hooks.send = [send = hooks.send](const ClientView& client) {
    ClientMessage message = send ? send(client) : ClientMessage();
    message.weight = 1;
    return message;
  };
}

// Named as the flags of `muster train` are.
std::vector<std::pair<std::string, std::string>> SettingsOf(const Algorithm& algorithm) {
  const auto text = [](std::optional<double> number) { return number ? Concat(*number) : ""; };
  std::vector<std::pair<std::string, std::string>> settings = {
      {"server-learning-rate", text(algorithm.server_learning_rate)},
      {"server-momentum", text(algorithm.server_momentum)},
      {"proximal-strength", text(algorithm.proximal_strength)},
      {"adam-beta2", text(algorithm.adam_beta2)},
      {"adam-epsilon", text(algorithm.adam_epsilon)}};
  if (algorithm.bias_correction == false) settings.emplace_back("bias-correction", "false");
  if (algorithm.weighted != IsUsuallyWeighted(algorithm.kind)) {
    settings.emplace_back("weighted", Concat(*algorithm.weighted));
  }
  return settings;
}

}  // namespace

absl::StatusOr<Algorithm::Kind> Algorithm::ParseKind(std::string_view name) {
  const auto* const found = std::ranges::find(kNames, absl::AsciiStrToLower(ToAbsl(name)));
  if (found != kNames.end()) return static_cast<Kind>(found - kNames.begin());
  return InvalidArgument("the algorithm must be one of ", Join(kNames, ", "), ", not ",
                         Quote(name));
}

std::string_view Algorithm::name() const { return kNames[static_cast<size_t>(kind)]; }

absl::StatusOr<Algorithm> Algorithm::Completed() const {
  struct Setting {
    std::string_view name;
    std::optional<double>& value;
    bool applies;
    double usual;
    double least;
    double limit;
  };
  Algorithm all = *this;
  const bool adaptive = IsAdaptive(kind);
  const bool adagrad = kind == Kind::kFedAdagrad;
  const std::array<Setting, 5> settings = {{
      {"server learning rate", all.server_learning_rate, true, adaptive ? 0.01 : 1, 0, 1e9},
      {"proximal strength", all.proximal_strength, kind == Kind::kFedProx, 0.01, -1e9, 1e9},
      {"server momentum", all.server_momentum, adaptive || kind == Kind::kFedAvgM,
       adagrad ? 0 : 0.9, 0, 1},
      {"Adam beta 2", all.adam_beta2, adaptive && !adagrad, 0.99, 0, 1},
      {"Adam epsilon", all.adam_epsilon, adaptive, 1e-3, 1e-30, 1e9},
  }};
  for (const Setting& setting : settings) {
    if (!setting.applies && setting.value) return InvalidArgument(name(), " has no ", setting.name);
    if (!setting.applies) continue;
    const double value = setting.value.emplace(setting.value.value_or(setting.usual));
    if (!(value >= setting.least && value < setting.limit)) {
      return InvalidArgument("the ", setting.name, " must be at least ", setting.least,
                             " and below ", setting.limit, ", not ", value);
    }
  }
  if (kind != Kind::kFedAdam && bias_correction)
    return InvalidArgument(name(), " has no bias correction");
  if (kind != Kind::kFedBuff && buffer_size) return InvalidArgument(name(), " has no buffer size");
  if (kind != Kind::kFedBuff && !speeds.empty()) return InvalidArgument(name(), " has no speeds");
  if (kind == Kind::kFedAdam) all.bias_correction = bias_correction.value_or(true);
  all.weighted = weighted.value_or(IsUsuallyWeighted(kind));
  return all;
}

absl::StatusOr<AlgorithmHooks> Algorithm::Hooks() const {
  MUSTER_ASSIGN_OR_RETURN(const Algorithm all, Completed());
  AlgorithmHooks hooks{.name = std::string(name()), .settings = SettingsOf(all)};
  if (all.server_learning_rate != 1) {
    hooks.server_step = [all](const ServerView& server) -> ServerStep {
      return {server.weights + Scaled(all, server.update)};
    };
  }
  if (const double pull = all.proximal_strength.value_or(0); pull != 0) {
    hooks.gradient = [pull](const ClientView& client, const Expr& gradient) {
      return gradient + pull * (client.weights - client.start);
    };
  }
  if (kind == Kind::kFedAvgM) AddMomentum(all, hooks);
  if (IsAdaptive(kind)) AddAdaptivity(all, hooks);
  if (kind == Kind::kScaffold) AddControlVariates(all, hooks);
  if (kind == Kind::kFedNova) AddNormalization(all, hooks);
  if (kind == Kind::kFedBuff) AddBuffering(all, hooks);
  if (all.weighted == false) CountClientsAlike(hooks);
  return hooks;
}

}  // namespace muster
