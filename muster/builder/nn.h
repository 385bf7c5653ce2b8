// The parts of neural networks. All take floating-point tensors, and all have gradients.
#pragma once

#include <cstdint>

#include "muster/builder/expr.h"

namespace muster {

// Activations, on a tensor or on each leaf of a tuple.
Expr Relu(const Expr& x);
Expr Relu6(const Expr& x);
Expr LeakyRelu(const Expr& x, float slope = 0.2F);
Expr Elu(const Expr& x);
Expr Selu(const Expr& x);
Expr Gelu(const Expr& x);
Expr Sigmoid(const Expr& x);
Expr Softplus(const Expr& x);
Expr Softsign(const Expr& x);
Expr Tanh(const Expr& x);

// Along the last axis.
Expr Softmax(const Expr& logits);
Expr LogSoftmax(const Expr& logits);

// Zeroes each element with probability `rate`, which is below 1, and scales up the others.
Expr Dropout(const Expr& x, double rate);

// The loss of each example, from logits[example,class] and an int32 or int64 labels[example].
Expr SparseSoftmaxCrossEntropy(const Expr& logits, const Expr& labels);
// The same from probabilities along the last axis.
Expr SoftmaxCrossEntropy(const Expr& logits, const Expr& probabilities);
// Elementwise losses.
Expr SigmoidCrossEntropy(const Expr& logits, const Expr& probabilities);
Expr HuberLoss(const Expr& predictions, const Expr& targets, double delta = 1);

enum class Padding : uint8_t {
  kValid,  // Windows stay within the image.
  kSame,   // The image is padded so that a stride of 1 keeps its size.
};

// Sizes along the two axes of an image. One number serves for both.
struct Extent {
  Extent(int both) : height(both), width(both) {}
  Extent(int height, int width) : height(height), width(width) {}

  int height;
  int width;
};

// Images are [example,height,width,channel]. The filter is [height,width,channel,output channel];
// for the depthwise form, its last axis counts the outputs of each channel.
Expr Conv2D(const Expr& images, const Expr& filter, Extent stride = 1,
            Padding padding = Padding::kSame);
Expr DepthwiseConv2D(const Expr& images, const Expr& filter, int stride = 1,
                     Padding padding = Padding::kSame);
Expr MaxPool(const Expr& images, Extent window, Extent stride, Padding padding = Padding::kValid);
Expr AveragePool(const Expr& images, Extent window, Extent stride,
                 Padding padding = Padding::kValid);

}  // namespace muster
