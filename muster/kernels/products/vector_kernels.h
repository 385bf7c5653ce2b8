// The innermost loops of float32 products, in the widest vectors that the processor has.
#pragma once

#include <cstdint>
#include <span>

#include "muster/kernels/products/product.h"

namespace muster::internal {

// c[i * c_stride + j] = the sum, over each run of `depth` and each k below its length, of
//                       a[i * a_stride + run.a + k] * b[b_rows[j] + run.b + k]
// Term k goes to partial sum k % 16, however wide the vectors are.
struct RowDots {
  int64_t rows = 0;
  int64_t columns = 0;
  std::span<const DepthRun> depth;
  const float* a = nullptr;
  int64_t a_stride = 0;
  const float* b = nullptr;
  RowOffsets b_rows;
  float* c = nullptr;
  int64_t c_stride = 0;
  bool adds_to_c = false;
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

inline constexpr int64_t kMaskBits = 32;

// Row i of `c` = that of the addend + the sum, over each bit k of masks[i], of
// a[i * a_stride + k * a_step] times the row at b + k * b_step.
struct MaskedProduct {
  std::span<const uint32_t> masks;
  const float* a = nullptr;
  int64_t a_stride = 0;
  int64_t a_step = 0;
  const float* b = nullptr;
  int64_t b_step = 0;
  int64_t columns = 0;
  const float* addend = nullptr;  // Dense, as `c` is, and may be `c`. Null means zero.
  float* c = nullptr;
};

struct VectorKernels {
  // The columns that are computed together.
  int64_t strip_width;

  // One sweep over the output, for a product whose `b` fits the cache and is not transposed.
  // Meanwhile it brings the `b` of `next`, if that is not null, into the second-level cache.
  void (*multiply)(const Product<float>& product, const Product<float>* next);

  // Copies rows of at most one strip, which lie `stride` apart, to whole strips. `to` is aligned to
  // a cache line.
  void (*copy_strip)(int64_t rows, int64_t columns, const float* from, int64_t stride, float* to);

  void (*dot_rows)(const RowDots& dots);
  void (*add_sparse)(const SparseProduct& product);
  void (*multiply_masked)(const MaskedProduct& product);

  // These mark the values of a matrix that are not zero, and give their number. The first
  // gives value (i, j) bit j % kMaskBits of masks[j / kMaskBits * rows + i]. The second, for at
  // most kMaskBits rows, which lie `stride` apart, gives it bit i of masks[j].
  int64_t (*mask_rows)(const float* matrix, int64_t rows, int64_t columns, uint32_t* masks);
  int64_t (*mask_columns)(const float* matrix, int64_t rows, int64_t columns, int64_t stride,
                          uint32_t* masks);

  // TransposeMatrix, for at least four rows and four columns.
  void (*transpose)(int64_t rows, int64_t columns, const float* from, RowOffsets from_rows,
                    float* to, RowOffsets to_rows);
};

// Those for AVX-512 or AVX2; null if UsableVectorWidth() is neither.
const VectorKernels* BestVectorKernels();

}  // namespace muster::internal
