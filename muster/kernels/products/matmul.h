// Matrix products of tensors.
#pragma once

#include "absl/status/statusor.h"
#include "muster/engine/support/run_context.h"
#include "muster/kernels/products/gemm.h"
#include "muster/values/tensor.h"

namespace muster::internal {

struct MatMulOptions {
  bool transpose_a = false;
  bool transpose_b = false;
  bool conjugate = false;  // An operand that is transposed is conjugated too.
};

// The products of the matrices in the last two axes. The axes before those broadcast. The tensors
// have one numeric dtype; integers wrap. Fails with INVALID_ARGUMENT if they do not fit together.
absl::StatusOr<Tensor> BatchMatMul(const RunContext& run, const Tensor& a, const Tensor& b,
                                   MatMulOptions options = {});

// The sizes of a product of matrices.
struct MatMulSizes {
  int64_t rows;
  int64_t columns;
  int64_t depth;
};

// Checks that both are matrices, and that they fit together.
absl::StatusOr<MatMulSizes> MeasureMatMul(const Tensor& a, const Tensor& b, MatMulOptions options);

template <typename T>
Gemm<T> MakeGemm(MatMulSizes sizes, MatMulOptions options, const T* a, const T* b, T* c) {
  return {sizes.rows, sizes.columns, sizes.depth, a, options.transpose_a, b, options.transpose_b,
          c};
}

}  // namespace muster::internal
