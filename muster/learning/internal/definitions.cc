#include "muster/learning/internal/definitions.h"

#include "muster/base/status.h"
#include "muster/builder/builder.h"

namespace muster::internal {

Shape WithChannels(Shape input) {
  if (input.rank() == 2) input.push_back(1);
  return input;
}

Expr Logits(const Classifier& classifier, const Expr& weights, const Expr& batch) {
  const Expr x = batch["x"];
  const Shape input = WithChannels(x.shape().sizes().AxesFrom(1));
  const Expr scaled = x.dtype() == DType::kUInt8 ? Cast(x, DType::kFloat32) / 255 : x;
  return classifier.logits(weights, Reshape(scaled, input.WithLeading(-1)));
}

absl::StatusOr<Computation> BuildStep(const ModelDefinition& definition, const Type& weights) {
  if (!definition.loss) return InvalidArgument("the model has no loss");
  return Build(Type::Tuple({weights, Type(), Type(), definition.batch}), [&](const Expr& argument) {
    const Expr loss = definition.loss(argument[0], argument[3]);
    return Tuple({loss, Gradient(loss, argument[0]), Expr()});
  });
}

absl::StatusOr<ModelDefinition> DefineClassifier(const Classifier& classifier,
                                                 const ClassifierData& data) {
  if (!classifier.initialize || !classifier.logits)
    return InvalidArgument("the model lacks a function");
  if (data.input.rank() < 1 || data.input.rank() > 3 || data.classes < 1 ||
      data.input.ElementCount().value_or(0) == 0 ||
      (data.dtype != DType::kUInt8 && data.dtype != DType::kFloat32)) {
    return InvalidArgument("cannot sort examples of ", data.dtype, data.input, " into ",
                           data.classes, " classes");
  }
  const Type batch = Type::Tuple(
      {Type::Tensor(data.dtype, data.input.WithLeading(-1)), Type::Tensor(DType::kInt32, {-1})},
      {"x", "y"});
  const auto loss = [classifier](const Expr& weights, const Expr& rows) {
    return Mean(SparseSoftmaxCrossEntropy(Logits(classifier, weights, rows), rows["y"]));
  };
  const auto metrics = [classifier](const Expr& weights, const Expr& rows) {
    return Tuple({{"accuracy", Mean(Cast(IsCorrect(classifier, weights, rows), DType::kFloat64))}});
  };
  return ModelDefinition{.name = classifier.name, .batch = batch, .loss = loss, .metrics = metrics};
}

Expr FirstWeights(const Classifier& classifier, const ClassifierData& data) {
  return classifier.initialize(WithChannels(data.input), data.classes);
}

Expr IsCorrect(const Classifier& classifier, const Expr& weights, const Expr& batch) {
  return Equal(ArgMax(Logits(classifier, weights, batch)), batch["y"]);
}

}  // namespace muster::internal
