// Models that classify images, or rows of features.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "muster/builder/expr.h"
#include "muster/learning/model.h"

namespace muster {

// Its functions are called inside Build.
struct Classifier {
  // A checkpoint made under another name is refused.
  std::string name;

  // The first weights, float32 tensors in any tuple, for inputs of [height,width,channel] or
  // of [feature].
  std::function<Expr(const Shape& input, int classes)> initialize;

  // From a float32 batch of inputs, whose values are of the order of 1, to float32[example,class].
  std::function<Expr(const Expr& weights, const Expr& inputs)> logits;

  // Both may be null. From the weights to a flat tuple with the names and layouts of a PyTorch
  // state_dict, and back. `input` is as for `initialize`.
  std::function<Expr(const Expr& weights, const Shape& input)> to_state_dict;
  std::function<Expr(const Expr& state_dict, const Shape& input)> from_state_dict;
};

// The data that a classifier is for.
struct ClassifierData {
  // Of one example: [feature], [height,width] or [height,width,channel].
  Shape input;
  int classes = 0;
  // uint8 pixels are divided by 255, and float32 numbers are taken as they are.
  DType dtype = DType::kUInt8;
};

// The classifier as a model for a Trainer, with first weights that follow from the seed. Its batch
// is <x=DTYPE[?,...],y=int32[?]>, its loss is the cross-entropy, and its metric is "accuracy".
// Fails with INVALID_ARGUMENT for data that it cannot classify, and as Build does.
absl::StatusOr<Model> ClassifierModel(const Classifier& classifier, const ClassifierData& data,
                                      uint64_t seed, const Context& context = DefaultContext());

// "softmax": one dense layer.
// "mlp": two hidden layers of 200, with ReLU.
// "cnn": 5x5 convolutions of 32 and 64 channels, each with ReLU and 2x2 max pooling, then a hidden
//   layer of 512. For images only.
// Their state_dicts are those of the nn.Sequential modules in docs/guides/training.md.
// Any other name gives INVALID_ARGUMENT.
absl::StatusOr<Classifier> StandardClassifier(std::string_view name);

// <kernel,bias> for a layer whose kernel is [in,out] or [height,width,in,out]: Glorot's uniform
// distribution, and zeros.
Expr GlorotLayer(const Shape& kernel);

}  // namespace muster
