#include "muster/learning/training/classifier_models.h"

#include <algorithm>

#include "muster/base/status.h"
#include "muster/builder/array.h"
#include "muster/builder/math.h"
#include "muster/learning/internal/definitions.h"

namespace muster::internal {
namespace {

// Of each output, as float64[output].
Tensor VariancesOf(const Tensor& labels, int64_t outputs) {
  const std::span<const float> values = labels.values<float>();
  const auto rows = static_cast<double>(labels.dim(0));
  std::vector<double> means(outputs);
  std::vector<double> variances(outputs);
  for (size_t i = 0; i < values.size(); ++i) means[i % outputs] += values[i] / rows;
  for (size_t i = 0; i < values.size(); ++i) {
    const double deviation = values[i] - means[i % outputs];
    variances[i % outputs] += deviation * deviation / rows;
  }
  return Tensor::Vector<double>(variances);
}

absl::StatusOr<Model> AsRegression(const Classifier& classifier, Model model,
                                   const ClientColumns& data) {
  const Tensor& labels = data.test[1].tensor();
  const Tensor& scale = data.encoding.Find("label_scale")->tensor();
  const Tensor variances = VariancesOf(labels, scale.size());
  const auto errors = [&](const Expr& weights, const Expr& batch) {
    return Logits(classifier, weights, batch) - Reshape(batch["y"], {-1, scale.size()});
  };
  const auto loss = [&](const Expr& weights, const Expr& batch) {
    return Mean(Square(errors(weights, batch)));
  };
  const auto metrics = [&](const Expr& weights, const Expr& batch) {
    const Expr scaled = Cast(errors(weights, batch), DType::kFloat64);
    const Expr in_unit = scaled * Constant(scale);
    std::vector<Field> fields = {{"mse", Mean(Square(in_unit))}, {"mae", Mean(Abs(in_unit))}};
    // With the whole test set's variance as a constant, R squared is a mean over the rows too.
    if (std::ranges::min(variances.values<double>()) > 0) {
      fields.emplace_back("r2", 1 - Mean(Square(scaled) / Constant(variances)));
    }
    return Tuple(fields);
  };
  const Type label_type = Type::Tensor(labels.dtype(), labels.shape().AxesFrom(1).WithLeading(-1));
  MUSTER_ASSIGN_OR_RETURN(Model regression,
                          BuildModel({.name = model.name,
                                      .weights = model.tensors.weights,
                                      .batch = Type::Tuple({model.batch.elements()[0], label_type},
                                                           model.batch.names()),
                                      .loss = loss,
                                      .metrics = metrics}));
  regression.to_state_dict = std::move(model.to_state_dict);
  regression.from_state_dict = std::move(model.from_state_dict);
  return regression;
}

}  // namespace

absl::StatusOr<Model> ModelForData(const Classifier& classifier, const ClientColumns& data,
                                   uint64_t seed, const Context& context) {
  const bool has_numbers = !data.are_arrays() && data.classes == 0;
  if (data.are_arrays() ||
      (has_numbers && (data.is_for_model || data.test[1].tensor().dtype() != DType::kFloat32))) {
    return InvalidArgument("the data was split for a model file, which --model must then name");
  }
  const Tensor& inputs = data.test[0].tensor();
  const int64_t outputs =
      has_numbers ? data.encoding.Find("label_scale")->tensor().size() : data.classes;
  MUSTER_ASSIGN_OR_RETURN(Model model, ClassifierModel(classifier,
                                                       {inputs.shape().AxesFrom(1),
                                                        static_cast<int>(outputs), inputs.dtype()},
                                                       seed, context));
  return has_numbers ? AsRegression(classifier, std::move(model), data) : model;
}

}  // namespace muster::internal
