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

// What the first dense layer reads, as [height,width,channel], or [1,1,feature] for a row.
Shape FlattenedShape(const Shape& input, const std::vector<int>& convolutions) {
  Shape shape = input.rank() == 3 ? input : Shape{1, 1, input[0]};
  for (const int channels : convolutions)
    shape = {shape[0] / kPoolSize, shape[1] / kPoolSize, channels};
  return shape;
}

// In an nn.Sequential, each convolution has a ReLU and a pooling after it. Then comes a Flatten,
// and each dense layer has a ReLU after it.
std::string PyTorchName(size_t layer, size_t convolutions, std::string_view part) {
  const size_t position =
      layer < convolutions ? 3 * layer : 3 * convolutions + 1 + 2 * (layer - convolutions);
  return Concat(position, ".", part);
}

// PyTorch has the outputs first, and flattens an image with its channels first. So the first dense
// kernel is reordered like that of a convolution which covers the whole image.
Expr ToPyTorch(const Expr& weights, const Shape& input, const std::vector<int>& convolutions) {
  std::vector<Field> entries;
  for (size_t i = 0; i < weights.elements().size(); ++i) {
    const Expr& layer = weights.elements()[i];
    Expr kernel = layer["kernel"];
    const int64_t outputs = kernel.shape().sizes().back();
    if (i == convolutions.size()) {
      const Shape image = FlattenedShape(input, convolutions);
      kernel = Reshape(kernel, {image[0], image[1], image[2], outputs});
    }
    kernel = i <= convolutions.size() ? Transpose(kernel, {3, 2, 0, 1}) : Transpose(kernel);
    if (i == convolutions.size()) kernel = Reshape(kernel, {outputs, -1});
    entries.emplace_back(PyTorchName(i, convolutions.size(), "weight"), kernel);
    entries.emplace_back(PyTorchName(i, convolutions.size(), "bias"), layer["bias"]);
  }
  return Tuple(entries);
}

Expr FromPyTorch(const Expr& entries, const Shape& input, const std::vector<int>& convolutions) {
  std::vector<Field> layers;
  for (size_t i = 0; 2 * i < entries.elements().size(); ++i) {
    Expr kernel = entries[PyTorchName(i, convolutions.size(), "weight")];
    const int64_t outputs = kernel.shape().sizes().front();
    if (i == convolutions.size()) {
      const Shape image = FlattenedShape(input, convolutions);
      kernel = Reshape(kernel, {outputs, image[2], image[0], image[1]});
    }
    kernel = i <= convolutions.size() ? Transpose(kernel, {2, 3, 1, 0}) : Transpose(kernel);
    if (i == convolutions.size()) kernel = Reshape(kernel, {-1, outputs});
    layers.emplace_back(Tuple(
        {{"kernel", kernel}, {"bias", entries[PyTorchName(i, convolutions.size(), "bias")]}}));
  }
  return Tuple(layers);
}

absl::Status AddStateDicts(const Classifier& classifier, const Shape& input, Model& model) {
  const std::span<const Type> parts = model.step.type()->parameter()->elements();
  MUSTER_ASSIGN_OR_RETURN(
      model.to_state_dict,
      Build(Type::Tuple({parts[0], parts[1], parts[2]}),
            [&](const Expr& tensors) { return classifier.to_state_dict(tensors[0], input); }));
  MUSTER_ASSIGN_OR_RETURN(
      model.from_state_dict, Build(model.to_state_dict->type()->result(), [&](const Expr& entries) {
        return Tuple({classifier.from_state_dict(entries, input), Expr(), Expr()});
      }));
  return absl::OkStatus();
}

Classifier Layered(std::string_view name, const std::vector<int>& convolutions,
                   const std::vector<int>& widths) {
  return {std::string(name),
          [=](const Shape& input, int classes) {
            return InitializeLayers(convolutions, widths, input, classes);
          },
          ApplyLayers,
          [=](const Expr& weights, const Shape& input) {
            return ToPyTorch(weights, input, convolutions);
          },
          [=](const Expr& entries, const Shape& input) {
            return FromPyTorch(entries, input, convolutions);
          }};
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
  MUSTER_ASSIGN_OR_RETURN(Model model, BuildModel(definition));
  if (classifier.to_state_dict && classifier.from_state_dict) {
    MUSTER_RETURN_IF_ERROR(AddStateDicts(classifier, internal::WithChannels(data.input), model));
  }
  return model;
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
