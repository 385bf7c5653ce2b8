#include "muster/learning/optimizer.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "absl/strings/ascii.h"
#include "muster/base/status.h"

namespace muster {
namespace {

using Kind = Optimizer::Kind;

constexpr std::array<std::string_view, 5> kNames = {"sgd", "adam", "adamw", "rmsprop", "adagrad"};

struct Number {
  std::string_view name;
  std::optional<double>& value;
  bool applies;
  double usual;
  double limit = INFINITY;
};

absl::Status CompleteNumbers(const Optimizer& optimizer, Optimizer::Group& group) {
  const Kind kind = optimizer.kind;
  const bool sgd = kind == Kind::kSgd;
  const bool adam = kind == Kind::kAdam || kind == Kind::kAdamW;
  const bool rmsprop = kind == Kind::kRmsProp;
  const bool adagrad = kind == Kind::kAdagrad;
  const std::array<Number, 10> numbers = {{
      {"learning rate", group.learning_rate, true, sgd || adam ? 1e-3 : 1e-2},
      {"weight decay", group.weight_decay, true, kind == Kind::kAdamW ? 1e-2 : 0},
      {"momentum", group.momentum, sgd || rmsprop, 0},
      {"dampening", group.dampening, sgd, 0},
      {"beta 1", group.beta1, adam, 0.9, 1},
      {"beta 2", group.beta2, adam, 0.999, 1},
      {"epsilon", group.epsilon, !sgd, adagrad ? 1e-10 : 1e-8},
      {"alpha", group.alpha, rmsprop, 0.99},
      {"learning rate decay", group.learning_rate_decay, adagrad, 0},
      {"initial accumulator value", group.initial_accumulator_value, adagrad, 0},
  }};
  for (const Number& number : numbers) {
    if (!number.applies && number.value) {
      return InvalidArgument(optimizer.name(), " has no ", number.name);
    }
    if (!number.applies) continue;
    const double value = number.value.emplace(number.value.value_or(number.usual));
    if (value >= 0 && value < number.limit) continue;
    return InvalidArgument("the ", number.name, " must be ",
                           number.limit == 1 ? "below 1" : "finite", " and 0 or more, not ", value);
  }
  return absl::OkStatus();
}

absl::Status CompleteFlags(const Optimizer& optimizer, Optimizer::Group& group) {
  const Kind kind = optimizer.kind;
  const bool adam = kind == Kind::kAdam || kind == Kind::kAdamW;
  const auto lacks = [&](std::string_view flag) {
    return InvalidArgument(optimizer.name(), " has no setting ", flag);
  };
  if (group.nesterov && kind != Kind::kSgd) return lacks("nesterov");
  if (group.centered && kind != Kind::kRmsProp) return lacks("centered");
  if (group.amsgrad && !adam) return lacks("amsgrad");
  if (group.decoupled_weight_decay && !adam) return lacks("decoupled_weight_decay");
  if (group.nesterov && (group.momentum == 0 || group.dampening != 0)) {
    return InvalidArgument("Nesterov's method needs a momentum, and no dampening");
  }
  if (kind == Kind::kAdamW) group.decoupled_weight_decay = true;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Kind> Optimizer::ParseKind(std::string_view name) {
  const auto* const found = std::ranges::find(kNames, absl::AsciiStrToLower(ToAbsl(name)));
  if (found != kNames.end()) return static_cast<Kind>(found - kNames.begin());
  return InvalidArgument("the optimizer must be one of ", Join(kNames, ", "), ", not ",
                         Quote(name));
}

std::string_view Optimizer::name() const { return kNames[static_cast<size_t>(kind)]; }

absl::StatusOr<Optimizer> Optimizer::Completed() const {
  if (groups.empty()) return InvalidArgument("the optimizer has no group of weights");
  for (const std::optional<double>& bound : {clip_norm, clip_value}) {
    if (bound && !(*bound > 0 && std::isfinite(*bound))) {
      return InvalidArgument("the bound on gradients must be finite and above 0, not ", *bound);
    }
  }
  Optimizer all = *this;
  for (Group& group : all.groups) {
    MUSTER_RETURN_IF_ERROR(CompleteNumbers(all, group));
    MUSTER_RETURN_IF_ERROR(CompleteFlags(all, group));
  }
  return all;
}

}  // namespace muster
