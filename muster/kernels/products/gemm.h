// Products of dense row-major matrices.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "muster/kernels/products/product.h"

namespace muster::internal {

// c = a * b, where c is `rows` by `columns`. An operand that is transposed is stored that way.
template <typename T>
struct Gemm {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  const T* a = nullptr;
  bool transpose_a = false;
  const T* b = nullptr;
  bool transpose_b = false;
  T* c = nullptr;
  Epilogue<T> epilogue;
};

// Thin float32 products have ways of their own, and all others go to Multiply. The choice
// depends on the shapes, the zeros and RunSite::separate_rows alone. T is one of kSumTypes.
template <typename T>
absl::Status Multiply(const RunContext& run, const Gemm<T>& gemm);

}  // namespace muster::internal
