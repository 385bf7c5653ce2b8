#include "muster/kernels/products/sparse_factor.h"

#include <algorithm>

#include "muster/kernels/math/finite.h"
#include "muster/kernels/nn/compute_type.h"
#include "muster/kernels/products/scratch.h"

namespace muster::internal {
namespace {

// A skipping loop loads a vector for each multiplication, and its end is hard to predict.
constexpr double kDensestSkipped = 0.6;
// With fewer vectors in a row, the multipliers would wait for each other's sums.
constexpr int64_t kNarrowestRow = 112;
// The part of `b` that one mask selects from must stay in the first-level cache.
constexpr int64_t kMostSelectedFloats = 8192;
constexpr int64_t kFloatsOfLine = 16;

bool IsWorthSkipping(int64_t nonzeros, const Gemm<float>& g) {
  return static_cast<double>(nonzeros) <= kDensestSkipped * static_cast<double>(g.rows * g.depth);
}

}  // namespace

bool SumFewSparseRows(const VectorKernels& kernels, const Gemm<float>& g) {
  if (g.transpose_a || g.transpose_b || g.depth < kMaskBits || g.columns < kNarrowestRow ||
      g.columns * kMaskBits > kMostSelectedFloats) {
    return false;
  }
  const int64_t blocks = DivideRoundingUp(g.depth, kMaskBits);
  const auto masks = Scratch<uint32_t>(g.rows * blocks);
  if (!IsWorthSkipping(kernels.mask_rows(g.a, g.rows, g.depth, masks.get()), g)) return false;

  for (int64_t block = 0; block < blocks; ++block) {
    const int64_t first = block * kMaskBits;
    const std::span<uint32_t> rows(masks.get() + block * g.rows, g.rows);
    // The first row takes the terms that all would skip, so each value of `b` reaches some sum.
    uint32_t unread = ~uint32_t{0} >> std::max<int64_t>(first + kMaskBits - g.depth, 0);
    for (const uint32_t mask : rows) unread &= ~mask;
    rows[0] |= unread;
    kernels.multiply_masked({.masks = rows,
                             .a = g.a + first,
                             .a_stride = g.depth,
                             .a_step = 1,
                             .b = g.b + first * g.columns,
                             .b_step = g.columns,
                             .columns = g.columns,
                             .addend = block == 0 ? nullptr : g.c,
                             .c = g.c});
  }
  return AreFinite({g.c, static_cast<size_t>(g.rows * g.columns)});
}

std::optional<absl::Status> MultiplyFewSparseTerms(const RunContext& run,
                                                   const VectorKernels& kernels,
                                                   const Gemm<float>& g) {
  constexpr int64_t kFewestTerms = 8;  // Fewer are bound by the reading and writing of `c`.
  if (!g.transpose_a || g.transpose_b || g.depth < kFewestTerms || g.depth > kMaskBits ||
      g.columns < kNarrowestRow || g.columns * g.depth > kMostSelectedFloats || g.epilogue.relu ||
      g.epilogue.addend_is_row) {
    return std::nullopt;
  }
  const auto masks = Scratch<uint32_t>(g.rows);
  if (!IsWorthSkipping(kernels.mask_columns(g.a, g.depth, g.rows, g.rows, masks.get()), g)) {
    return std::nullopt;
  }
  const int64_t b_step = DivideRoundingUp(g.columns, kFloatsOfLine) * kFloatsOfLine;
  const auto scaled = Scratch<float>(g.depth * b_step);
  RunVectorized<float>([g, b_step, out = scaled.get()] {
    for (int64_t k = 0; k < g.depth; ++k) {
      float* const row = out + k * b_step;
      for (int64_t j = 0; j < g.columns; ++j) row[j] = g.b[k * g.columns + j] * g.epilogue.scale;
      std::fill(row + g.columns, row + b_step, 0.0F);
    }
  });
  if (!AreFinite({scaled.get(), static_cast<size_t>(g.depth * b_step)})) return std::nullopt;

  // A kernel that takes a row in several strips comes back to rows that are still in the cache.
  constexpr int64_t kRowsOfCall = 16;
  const int64_t row_operations = g.columns * g.depth;
  const int64_t height = DivideRoundingUp(kTileOperations, row_operations);
  const auto multiply_tile = [&](int64_t tile) {
    const int64_t end = std::min(g.rows, (tile + 1) * height);
    for (int64_t row = tile * height; row < end; row += kRowsOfCall) {
      const float* const addend = g.epilogue.addend;
      kernels.multiply_masked(
          {.masks = std::span(masks.get() + row, std::min(kRowsOfCall, end - row)),
           .a = g.a + row,
           .a_stride = 1,
           .a_step = g.rows,
           .b = scaled.get(),
           .b_step = b_step,
           .columns = g.columns,
           .addend = addend != nullptr ? addend + row * g.columns : nullptr,
           .c = g.c + row * g.columns});
    }
  };
  return ForEachTile(run, DivideRoundingUp(g.rows, height),
                     static_cast<double>(g.rows * row_operations), multiply_tile);
}

}  // namespace muster::internal
