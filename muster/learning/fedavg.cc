#include "muster/learning/fedavg.h"

#include <cmath>

#include "muster/base/status.h"
#include "muster/builder/builder.h"

namespace muster {
namespace {

using Kind = Algorithm::Kind;

Shape WithChannels(Shape input) {
  if (input.rank() == 2) input.push_back(1);
  return input;
}

Expr Logits(const Classifier& model, const Expr& weights, const Expr& batch) {
  const Expr x = batch["x"];
  const Shape input = WithChannels(x.shape().sizes().AxesFrom(1));
  const Expr scaled = x.dtype() == DType::kUInt8 ? Cast(x, DType::kFloat32) / 255 : x;
  return model.logits(weights, Reshape(scaled, input.WithLeading(-1)));
}

bool HasMomentum(const Algorithm& algorithm) { return algorithm.server_momentum.has_value(); }

// Then the mean of the clients' weights is the new state, and nothing need be subtracted.
bool TakesTheMean(const Algorithm& algorithm) {
  return !HasMomentum(algorithm) && algorithm.server_learning_rate == 1;
}

Expr TrainClient(const Classifier& model, const FedAvgOptions& options, const Expr& start,
                 const Expr& batches) {
  const double pull = options.algorithm.proximal_strength.value_or(0);
  const auto step = [&](const Expr& state, const Expr& batch) {
    const Expr weights = state["weights"];
    const Expr losses = SparseSoftmaxCrossEntropy(Logits(model, weights, batch), batch["y"]);
    Expr gradient = Gradient(Mean(losses), weights);
    if (pull != 0) gradient = gradient + pull * (weights - start);
    return Tuple({{"weights", weights - options.learning_rate * gradient},
                  {"loss", state["loss"] + Sum(losses)},
                  {"examples", state["examples"] + Cast(ElementCount(losses), DType::kInt64)}});
  };
  const Expr end =
      Reduce(options.epochs == 1 ? batches : Repeat(batches, options.epochs),
             Tuple({{"weights", start}, {"loss", 0.0}, {"examples", int64_t{0}}}), step);
  const Expr loss = DivideOrZero(end["loss"], Cast(end["examples"], DType::kFloat32));
  const Expr update = TakesTheMean(options.algorithm) ? end["weights"] : start - end["weights"];
  return Tuple({{"update", Tuple({{"state", update}, {"loss", loss}})},
                {"examples", FloorDivide(end["examples"], options.epochs)}});
}

Expr FirstState(const Algorithm& algorithm, const Expr& weights) {
  if (!HasMomentum(algorithm)) return weights;
  const Expr zeros = ZerosLike(weights);
  if (algorithm.kind == Kind::kFedAvgM) return Tuple({{"weights", weights}, {"momentum", zeros}});
  return Tuple({{"weights", weights}, {"momentum", zeros}, {"squares", zeros}, {"steps", 0}});
}

Expr NextState(const Algorithm& algorithm, const Expr& state, const Expr& gradient) {
  const double rate = *algorithm.server_learning_rate;
  if (!HasMomentum(algorithm)) return state - rate * gradient;
  const double beta1 = *algorithm.server_momentum;
  if (algorithm.kind == Kind::kFedAvgM) {
    const Expr momentum = beta1 * state["momentum"] + gradient;
    return Tuple({{"weights", state["weights"] - rate * momentum}, {"momentum", momentum}});
  }
  const double beta2 = *algorithm.adam_beta2;
  const Expr steps = state["steps"] + 1;
  const Expr momentum = beta1 * state["momentum"] + (1 - beta1) * gradient;
  const Expr squares = beta2 * state["squares"] + (1 - beta2) * Square(gradient);
  // Both averages start at zero, and the rate makes up for that.
  const Expr age = Cast(steps, DType::kFloat64);
  const Expr unbiased =
      Cast(rate * Sqrt(1 - Pow(beta2, age)) / (1 - Pow(beta1, age)), DType::kFloat32);
  const Expr move = unbiased * momentum / (Sqrt(squares) + *algorithm.adam_epsilon);
  return Tuple({{"weights", state["weights"] - move},
                {"momentum", momentum},
                {"squares", squares},
                {"steps", steps}});
}

Expr RunRound(const Classifier& model, const FedAvgOptions& options, const Expr& state,
              const Expr& data) {
  const Algorithm& algorithm = options.algorithm;
  const Expr weights = HasMomentum(algorithm) ? state["weights"] : state;
  const Expr trained = FederatedMap(
      Tuple({FederatedBroadcast(weights), data}),
      [&](const Expr& start, const Expr& own) { return TrainClient(model, options, start, own); });
  Expr mean = FederatedWeightedMean(trained["update"], trained["examples"]);
  if (TakesTheMean(algorithm)) return mean;
  return FederatedMap(Tuple({state, mean}), [&](const Expr& old, const Expr& update) {
    return Tuple({{"state", NextState(algorithm, old, update["state"])}, {"loss", update["loss"]}});
  });
}

Expr CountCorrect(const Classifier& model, const Expr& weights, const Expr& batches) {
  return Reduce(batches, int64_t{0}, [&](const Expr& count, const Expr& batch) {
    const Expr correct = Equal(ArgMax(Logits(model, weights, batch)), batch["y"]);
    return count + Sum(Cast(correct, DType::kInt64));
  });
}

absl::Status Check(const Classifier& model, const FedAvgOptions& options) {
  if (!model.initialize || !model.logits) return InvalidArgument("the model lacks a function");
  if (options.input.rank() < 1 || options.input.rank() > 3 || options.classes < 1 ||
      options.input.ElementCount().value_or(0) == 0 ||
      (options.dtype != DType::kUInt8 && options.dtype != DType::kFloat32)) {
    return InvalidArgument("cannot sort examples of ", options.dtype, options.input, " into ",
                           options.classes, " classes");
  }
  if (options.epochs < 1)
    return InvalidArgument("the epochs must be at least 1, not ", options.epochs);
  if (!(options.learning_rate >= 0) || !std::isfinite(options.learning_rate)) {
    return InvalidArgument("the learning rate must be finite and 0 or more, not ",
                           options.learning_rate);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<FedAvg> BuildFedAvg(const Classifier& model, const FedAvgOptions& options) {
  MUSTER_RETURN_IF_ERROR(Check(model, options));
  FedAvgOptions full = options;
  MUSTER_ASSIGN_OR_RETURN(full.algorithm, options.algorithm.Completed());
  const Type batches = Type::Sequence(Type::Tuple(
      {Type::Tensor(full.dtype, full.input.WithLeading(-1)), Type::Tensor(DType::kInt32, {-1})},
      {"x", "y"}));
  const auto first_state = [&] {
    return FirstState(full.algorithm, model.initialize(WithChannels(full.input), full.classes));
  };
  MUSTER_ASSIGN_OR_RETURN(Computation initialize, Build(first_state));
  const Type state = initialize.type().value_or(Type()).result();
  const bool has_momentum = HasMomentum(full.algorithm);

  MUSTER_ASSIGN_OR_RETURN(
      Computation round,
      Build(Type::Tuple({Type::AtServer(state), Type::AtClients(batches)}, {"state", "data"}),
            [&](const Expr& s, const Expr& data) { return RunRound(model, full, s, data); }));
  MUSTER_ASSIGN_OR_RETURN(
      Computation count_correct,
      Build(Type::Tuple({has_momentum ? state.elements()[0] : state, batches}, {"weights", "data"}),
            [&](const Expr& w, const Expr& data) { return CountCorrect(model, w, data); }));
  return FedAvg{batches, std::move(initialize), std::move(round), std::move(count_correct),
                has_momentum};
}

}  // namespace muster
