// The one multiply-and-sum behind matmuls and convolutions. Its operands are addressed through
// offsets, so that a convolution reads its images where they lie.
#pragma once

#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "muster/engine/support/run_context.h"

namespace muster::internal {

// Where each row of a matrix starts: in a table if there is one, and otherwise evenly spaced.
struct RowOffsets {
  int64_t stride = 0;
  const int64_t* table = nullptr;

  int64_t operator[](int64_t row) const { return table != nullptr ? table[row] : row * stride; }
};

// Consecutive terms of a sum, and the offsets of the first one in the two operands.
struct DepthRun {
  int64_t a = 0;
  int64_t b = 0;
  int64_t length = 0;
};

// What becomes of each sum on its way out: relu(scale * sum + addend).
template <typename T>
struct Epilogue {
  T scale = T(1);              // For float only, and only with an addend.
  const T* addend = nullptr;   // Laid out as the output is, and may be the output. Null means zero.
  bool addend_is_row = false;  // The addend is instead one row, for all rows.
  bool relu = false;           // For float only.
};

// c[c_rows[i] + j] = the sum, over each run of `depth` and each k below its length, of
//                    a[a_rows[i] + run.a + k * a_step] * b[run.b + k * b_step + j * b_column_step]
// One of the two steps of `b` is 1.
template <typename T>
struct Product {
  int64_t rows = 0;
  int64_t columns = 0;
  std::span<const DepthRun> depth;
  const T* a = nullptr;
  RowOffsets a_rows;
  int64_t a_step = 1;
  const T* b = nullptr;
  int64_t b_step = 0;
  int64_t b_column_step = 1;
  T* c = nullptr;
  RowOffsets c_rows;
  Epilogue<T> epilogue;

  int64_t CountTerms() const {
    int64_t count = 0;
    for (const DepthRun& run : depth) count += run.length;
    return count;
  }

  const T* AddendRow(int64_t row) const {
    if (epilogue.addend == nullptr || epilogue.addend_is_row) return epilogue.addend;
    return epilogue.addend + c_rows[row];
  }

  // The parts that make `count` rows or columns of the output, from `first` on.
  Product Rows(int64_t first, int64_t count) const {
    Product part = *this;
    part.rows = count;
    if (a_rows.table != nullptr) {
      part.a_rows.table += first;
    } else {
      part.a += a_rows[first];
    }
    if (c_rows.table != nullptr) {
      part.c_rows.table += first;
    } else {
      part.c += c_rows[first];
      part.epilogue.addend = AddendRow(first);
    }
    return part;
  }
  Product Columns(int64_t first, int64_t count) const {
    Product part = *this;
    part.columns = count;
    part.b += first * b_column_step;
    part.c += first;
    if (epilogue.addend != nullptr) part.epilogue.addend += first;
    return part;
  }
};

// Computes products whose outputs do not overlap. Large ones are split into tiles by their shapes,
// which idle threads may take. Fails only if the run is cancelled. T is one of kSumTypes.
template <typename T>
absl::Status Multiply(const RunContext& run, std::span<const Product<T>> products);

// Calls `tile` for each of 0 to count - 1, unless the run is cancelled. Idle threads help if there
// are enough `operations`, in all, to be worth waking them for.
absl::Status ForEachTile(const RunContext& run, int64_t count, double operations,
                         absl::FunctionRef<void(int64_t)> tile);

// With at most this many terms, a product spends much of its time on reading and writing sums.
inline constexpr int64_t kShallow = 16;

// The multiply-adds that are worth a tile of their own.
inline constexpr int64_t kTileOperations = int64_t{1} << 21;

inline int64_t DivideRoundingUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

}  // namespace muster::internal
