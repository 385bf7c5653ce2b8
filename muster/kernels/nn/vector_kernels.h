// The innermost loops of float32 products, in the widest vectors that the processor has.
#pragma once

#include <cstdint>
#include <span>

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

struct SparseTerm {
  int32_t offset;
  float factor;
};

// c[c_rows[i] + j] += the sum, over the terms of row i, of factor * b[offset + j]. Rows are taken
// in order, and may overlap in `c`.
struct SparseProduct {
  std::span<const int32_t> row_ends;  // In `terms`.
  const SparseTerm* terms = nullptr;
  const float* b = nullptr;
  int64_t columns = 0;
  float* c = nullptr;
  RowOffsets c_rows;
};

inline constexpr int kMostDepthRuns = 32;

struct VectorKernels {
  // The columns that are computed together.
  int64_t strip_width;

  // One sweep over the output, for a product whose `b` fits the cache.
  void (*multiply)(const Product<float>& product);

  // The same, for at most one strip and kMostDepthRuns runs. It first copies `b` to `packed`, which
  // is aligned to a cache line and has room for a strip of each term.
  void (*pack_and_multiply)(const Product<float>& product, float* packed);

  void (*dot_rows)(const RowDots& dots);
  void (*add_sparse)(const SparseProduct& product);
};

// Those for AVX-512 or AVX2; null if UsableVectorWidth() is neither.
const VectorKernels* BestVectorKernels();

}  // namespace muster::internal
