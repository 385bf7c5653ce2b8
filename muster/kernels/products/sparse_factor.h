// Thin float32 products that skip the zeros in `a`. About half of what ReLU or dropout gives a
// dense layer is zero, and so is much of most images. A sum keeps its order.
#pragma once

#include <optional>

#include "absl/status/status.h"
#include "muster/kernels/products/gemm.h"
#include "muster/kernels/products/vector_kernels.h"

namespace muster::internal {

// Both decline unless skipping pays, and is right: zero times a value of `b` must be zero. That
// depends on the operands alone.

// For a few rows of `a`, as in a layer's forward pass. Leaves the bare sums in `c`, without the
// epilogue, or gives false; it may have written to `c` even so.
bool SumFewSparseRows(const VectorKernels& kernels, const Gemm<float>& g);

// For a few terms and a transposed `a`, as in the gradient or the update of a layer's weights. Does
// the whole product, or gives nothing and leaves `c` alone.
std::optional<absl::Status> MultiplyFewSparseTerms(const RunContext& run,
                                                   const VectorKernels& kernels,
                                                   const Gemm<float>& g);

}  // namespace muster::internal
