// The kernels of convolutions skip the products with padding. So does TensorFlow for the dtypes
// that oneDNN computes. For float16 and float64 it does not, and zero times infinity is NaN.
#pragma once

#include <cstdint>

#include "muster/kernels/nn/convolution.h"

namespace muster::internal {

// What a term of a convolution joins: a pixel of the input, a tap of the filter, and a pixel of
// the output.
enum class TermPart : uint8_t { kInput, kTap, kOutput };

// Puts NaN in each element of `result` whose sum skipped a NaN or an infinity of `factor`. Both
// have one dtype of kWideFloats, and neither is empty. A result for the input or the taps must be
// a depthwise one.
absl::Status AddPaddingProducts(const RunContext& run, const Convolution& c, const Tensor& factor,
                                TermPart result_part, Tensor& result);

}  // namespace muster::internal
