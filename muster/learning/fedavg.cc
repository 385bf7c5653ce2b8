#include "muster/learning/fedavg.h"

#include <cmath>

#include "muster/base/status.h"
#include "muster/builder/builder.h"

namespace muster {
namespace {

Shape WithChannels(Shape image) {
  if (image.rank() == 2) image.push_back(1);
  return image;
}

Expr Logits(const Classifier& model, const Expr& weights, const Expr& batch) {
  const Shape image = WithChannels(batch["x"].shape().sizes().AxesFrom(1));
  return model.logits(weights,
                      Reshape(Cast(batch["x"], DType::kFloat32) / 255, image.WithLeading(-1)));
}

Expr TrainClient(const Classifier& model, const FedAvgOptions& options, const Expr& start,
                 const Expr& batches) {
  const auto step = [&](const Expr& state, const Expr& batch) {
    const Expr weights = state["weights"];
    const Expr losses = SparseSoftmaxCrossEntropy(Logits(model, weights, batch), batch["y"]);
    return Tuple({{"weights", weights - options.learning_rate * Gradient(Mean(losses), weights)},
                  {"loss", state["loss"] + Sum(losses)},
                  {"examples", state["examples"] + Cast(ElementCount(losses), DType::kInt64)}});
  };
  const Expr end =
      Reduce(options.epochs == 1 ? batches : Repeat(batches, options.epochs),
             Tuple({{"weights", start}, {"loss", 0.0}, {"examples", int64_t{0}}}), step);
  const Expr loss = DivideOrZero(end["loss"], Cast(end["examples"], DType::kFloat32));
  return Tuple({{"update", Tuple({{"weights", end["weights"]}, {"loss", loss}})},
                {"examples", FloorDivide(end["examples"], options.epochs)}});
}

Expr CountCorrect(const Classifier& model, const Expr& weights, const Expr& batches) {
  return Reduce(batches, int64_t{0}, [&](const Expr& count, const Expr& batch) {
    const Expr correct = Equal(ArgMax(Logits(model, weights, batch)), batch["y"]);
    return count + Sum(Cast(correct, DType::kInt64));
  });
}

absl::Status Check(const Classifier& model, const FedAvgOptions& options) {
  if (!model.initialize || !model.logits) return InvalidArgument("the model lacks a function");
  if (options.image.rank() < 2 || options.image.rank() > 3 || options.classes < 1 ||
      options.image.ElementCount().value_or(0) == 0) {
    return InvalidArgument("cannot sort images of ", options.image, " into ", options.classes,
                           " classes");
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
  const Type batches =
      Type::Sequence(Type::Tuple({Type::Tensor(DType::kUInt8, options.image.WithLeading(-1)),
                                  Type::Tensor(DType::kInt32, {-1})},
                                 {"x", "y"}));
  MUSTER_ASSIGN_OR_RETURN(Computation initialize, Build([&] {
                            return model.initialize(WithChannels(options.image), options.classes);
                          }));
  const Type weights = initialize.type().value_or(Type()).result();

  const auto run_round = [&](const Expr& server_weights, const Expr& data) {
    const Expr trained = FederatedMap(Tuple({FederatedBroadcast(server_weights), data}),
                                      [&](const Expr& start, const Expr& own) {
                                        return TrainClient(model, options, start, own);
                                      });
    return FederatedWeightedMean(trained["update"], trained["examples"]);
  };
  const Names names = {"weights", "data"};
  MUSTER_ASSIGN_OR_RETURN(
      Computation round,
      Build(Type::Tuple({Type::AtServer(weights), Type::AtClients(batches)}, names), run_round));
  MUSTER_ASSIGN_OR_RETURN(Computation count_correct, Build(Type::Tuple({weights, batches}, names),
                                                           [&](const Expr& w, const Expr& data) {
                                                             return CountCorrect(model, w, data);
                                                           }));
  return FedAvg{batches, std::move(initialize), std::move(round), std::move(count_correct)};
}

}  // namespace muster
