// Gradients of a float32 convolution that skip the zeros in the gradient of its output. After max
// pooling, at least three in four of those are zero, and after ReLU more still.
#pragma once

#include "muster/kernels/nn/convolution.h"

namespace muster::internal {

// Whether skipping pays, and is right: zero times a value of `factor`, the image or filter that the
// gradient is multiplied by, must be zero. The answer depends on the arguments alone.
bool ShouldSkipZeros(const Convolution& c, std::span<const float> factor, const float* dy);

absl::Status SparseInputGradient(const RunContext& run, const Convolution& c, const float* filter,
                                 const float* dy, float* dx);

absl::Status SparseFilterGradient(const RunContext& run, const Convolution& c, const float* x,
                                  const float* dy, float* dfilter);

}  // namespace muster::internal
