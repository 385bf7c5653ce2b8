// The innermost loops of float32 products, in the widest vectors that the processor has.
#pragma once

#include <cstdint>

#include "muster/kernels/nn/product.h"

namespace muster::internal {

// c[i * c_stride + j] = the dot product of row i of `a` and row j of `b`, each `depth` long.
struct RowDots {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  const float* a = nullptr;
  const float* b = nullptr;
  float* c = nullptr;
  int64_t c_stride = 0;
};

inline constexpr int kMostDepthRuns = 32;

struct VectorKernels {
  // The columns that are computed together.
  int64_t strip_width;

  // One sweep over the output, for a product whose `b` fits the cache.
  void (*multiply)(const Product<float>& product);

  // The same, for at most `width` columns and kMostDepthRuns runs. It first copies `b` to `packed`,
  // in rows that are `width` apart.
  void (*pack_and_multiply)(const Product<float>& product, int64_t width, float* packed);

  void (*dot_rows)(const RowDots& dots);
};

// Those for AVX-512 or AVX2; null if UsableVectorWidth() is neither.
const VectorKernels* BestVectorKernels();

}  // namespace muster::internal
