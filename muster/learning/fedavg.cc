#include "muster/learning/fedavg.h"

#include <cmath>

#include "muster/base/status.h"
#include "muster/builder/builder.h"
#include "muster/builder/support/map_by_id.h"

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

Expr AllFinite(const Expr& value, Expr so_far = true) {
  for (const Expr& element : value.elements()) so_far = AllFinite(element, so_far);
  return IsFloating(value.dtype()) ? so_far && All(IsFinite(value)) : so_far;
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
  const Expr change = TakesTheMean(options.algorithm) ? end["weights"] : start - end["weights"];
  const Expr update = Tuple({{"state", change}, {"loss", loss}});
  // A weight of zero is not enough, since zero times NaN is NaN. Where would copy every update.
  const Expr finite = AllFinite(change);
  const Expr sent = If(finite, [&] { return update; }, [&] { return Zeros(update.type()); });
  const Expr examples = Where(finite, FloorDivide(end["examples"], options.epochs), int64_t{0});
  return Tuple(
      {{"update", sent}, {"examples", examples}, {"dropped", Cast(!finite, DType::kInt64)}});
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

// Weighs the updates by their examples. One aggregate also counts the dropped clients, so that a
// small client pays for one call.
Expr AddUp(const Expr& trained) {
  MUSTER_RETURN_IF_ERROR(trained.status());
  const auto add_client = [](const Expr& sums, const Expr& client) {
    const Expr weighted = client["update"] * Cast(client["examples"], DType::kFloat32);
    return sums + Tuple({{"update", weighted},
                         {"examples", client["examples"]},
                         {"dropped", client["dropped"]}});
  };
  return FederatedAggregate(
      trained, Zeros(trained.type().member()), add_client,
      [](const Expr& a, const Expr& b) { return a + b; }, [](const Expr& sums) { return sums; });
}

Expr UpdateServer(const Algorithm& algorithm, const Expr& state, const Expr& sums) {
  const Expr has_examples = sums["examples"] > 0;
  Assert(has_examples || Equal(sums["dropped"], 0),
         "no client is left, because no client's update is finite; the learning rate may be too "
         "high, or the data may hold NaN or infinity");
  Assert(has_examples, "no client of the cohort has an example");
  const Expr mean = sums["update"] / Cast(sums["examples"], DType::kFloat32);
  const Expr next =
      TakesTheMean(algorithm) ? mean["state"] : NextState(algorithm, state, mean["state"]);
  Assert(AllFinite(next),
         "the model is not finite after the server's step; a learning rate may be too high");
  return Tuple({{"state", next}, {"loss", mean["loss"]}, {"dropped", sums["dropped"]}});
}

Expr RunRound(const Classifier& model, const FedAvgOptions& options, const Expr& argument) {
  const Algorithm& algorithm = options.algorithm;
  const Expr state = argument["state"];
  const Expr weights = HasMomentum(algorithm) ? state["weights"] : state;
  const Expr members = FederatedZip(Tuple({FederatedBroadcast(weights), argument["data"]}));
  const auto train = [&](const Expr& start, const Expr& own) {
    return TrainClient(model, options, start, own);
  };
  const Expr trained = options.takes_ids ? internal::MapById(members, argument["ids"], train)
                                         : FederatedMap(members, train);
  return FederatedMap(Tuple({state, AddUp(trained)}), [&](const Expr& old, const Expr& sums) {
    return UpdateServer(algorithm, old, sums);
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

  std::vector<Type> parameters = {Type::AtServer(state), Type::AtClients(batches)};
  std::vector<std::string> names = {"state", "data"};
  if (options.takes_ids) {
    parameters.push_back(Type::AtClients(Type::Tensor(DType::kInt64)));
    names.emplace_back("ids");
  }
  MUSTER_ASSIGN_OR_RETURN(Computation round, Build(Type::Tuple(std::move(parameters), names),
                                                   [&](const Expr& argument) {
                                                     return RunRound(model, full, argument);
                                                   }));
  MUSTER_ASSIGN_OR_RETURN(
      Computation count_correct,
      Build(Type::Tuple({has_momentum ? state.elements()[0] : state, batches}, {"weights", "data"}),
            [&](const Expr& w, const Expr& data) { return CountCorrect(model, w, data); }));
  return FedAvg{batches, std::move(initialize), std::move(round), std::move(count_correct),
                has_momentum};
}

}  // namespace muster
