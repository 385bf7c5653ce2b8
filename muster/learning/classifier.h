// Models that classify images, or rows of features.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "muster/builder/expr.h"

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
};

// "softmax": one dense layer.
// "mlp": two hidden layers of 200, with ReLU.
// "cnn": 5x5 convolutions of 32 and 64 channels, each with ReLU and 2x2 max pooling, then a hidden
//   layer of 512. For images only.
// Any other name gives INVALID_ARGUMENT.
absl::StatusOr<Classifier> StandardClassifier(std::string_view name);

// <kernel,bias> for a layer whose kernel is [in,out] or [height,width,in,out]: Glorot's uniform
// distribution, and zeros.
Expr GlorotLayer(const Shape& kernel);

}  // namespace muster
