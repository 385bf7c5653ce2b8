#include "muster/learning/classifier.h"

#include <cmath>
#include <vector>

#include "muster/base/status.h"
#include "muster/builder/array.h"
#include "muster/builder/build.h"
#include "muster/builder/math.h"
#include "muster/builder/nn.h"
#include "muster/learning/internal/definitions.h"

namespace muster {
namespace {

constexpr int kFilterSize = 5;
constexpr int kPoolSize = 2;

// Convolutions with so many channels, then hidden layers of these widths, then the logits.
Expr InitializeLayers(const std::vector<int>& convolutions, std::vector<int> widths, Shape input,
                      int classes) {
  if (!convolutions.empty() && input.rank() != 3) {
    return InvalidArgument("this model is for images, and the examples are rows of ", input,
                           " features; use softmax or mlp");
  }
  std::vector<Field> layers;
  for (const int channels : convolutions) {
    layers.emplace_back(GlorotLayer({kFilterSize, kFilterSize, input[2], channels}));
    input = {input[0] / kPoolSize, input[1] / kPoolSize, channels};
  }
  int64_t fan_in = input.ElementCount().value_or(0);
  if (fan_in == 0) return InvalidArgument("the images are too small for this model");
  widths.push_back(classes);
  for (const int width : widths) {
    layers.emplace_back(GlorotLayer({fan_in, width}));
    fan_in = width;
  }
  return Tuple(layers);
}

Expr ApplyLayers(const Expr& weights, const Expr& inputs) {
  Expr x = inputs;
  for (const Expr& layer : weights.elements()) {
    const Shape kernel = layer["kernel"].shape().sizes();
    if (kernel.rank() == 4) {
      x = MaxPool(Relu(Conv2D(x, layer["kernel"]) + layer["bias"]), kPoolSize, kPoolSize);
      continue;
    }
    if (x.shape().sizes().rank() != 2) x = Reshape(x, {-1, kernel[0]});
    x = MatMul(x, layer["kernel"]) + layer["bias"];
    if (&layer != &weights.elements().back()) x = Relu(x);
  }
  return x;
}

Classifier Layered(std::string_view name, const std::vector<int>& convolutions,
                   const std::vector<int>& widths) {
  return {std::string(name),
          [=](const Shape& input, int classes) {
            return InitializeLayers(convolutions, widths, input, classes);
          },
          ApplyLayers};
}

}  // namespace

absl::StatusOr<Classifier> StandardClassifier(std::string_view name) {
  if (name == "softmax") return Layered(name, {}, {});
  if (name == "mlp") return Layered(name, {}, {200, 200});
  if (name == "cnn") return Layered(name, {32, 64}, {512});
  return InvalidArgument("the model must be softmax, mlp or cnn, not ", Quote(name));
}

absl::StatusOr<Model> ClassifierModel(const Classifier& classifier, const ClassifierData& data,
                                      uint64_t seed, const Context& context) {
  MUSTER_ASSIGN_OR_RETURN(ModelDefinition definition, internal::DefineClassifier(classifier, data));
  MUSTER_ASSIGN_OR_RETURN(const Computation initialize,
                          Build([&] { return internal::FirstWeights(classifier, data); }));
  MUSTER_ASSIGN_OR_RETURN(
      definition.weights,
      context.Invoke(initialize, std::nullopt, {.key = RandomKey::FromSeed(seed, 0)}));
  return BuildModel(definition);
}

Expr GlorotLayer(const Shape& kernel) {
  if (kernel.rank() < 2 || kernel.ElementCount().value_or(0) == 0) {
    return InvalidArgument("GlorotLayer: a kernel cannot have the shape ", kernel);
  }
  const int64_t outputs = kernel.back();
  const int64_t window = kernel.Axes(0, kernel.rank() - 2).ElementCount().value_or(0);
  const double limit =
      std::sqrt(6 / static_cast<double>(window * (kernel[kernel.rank() - 2] + outputs)));
  return Tuple(
      {{"kernel", RandomUniform(Type::Tensor(DType::kFloat32, kernel)) * (2 * limit) - limit},
       {"bias", Zeros(Type::Tensor(DType::kFloat32, {outputs}))}});
}

}  // namespace muster
