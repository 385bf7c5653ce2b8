#pragma once

#include <cstdint>

#include "muster/kernels/products/product.h"

namespace muster::internal {

// to[to_rows[j] + i] = from[from_rows[i] + j]
template <typename T>
void TransposeMatrix(int64_t rows, int64_t columns, const T* from, RowOffsets from_rows, T* to,
                     RowOffsets to_rows) {
  for (int64_t j = 0; j < columns; ++j) {
    for (int64_t i = 0; i < rows; ++i) to[to_rows[j] + i] = from[from_rows[i] + j];
  }
}

// The same, in vectors.
void TransposeMatrix(int64_t rows, int64_t columns, const float* from, RowOffsets from_rows,
                     float* to, RowOffsets to_rows);

}  // namespace muster::internal
