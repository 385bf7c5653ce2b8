#include "muster/kernels/products/gemm.h"

#include <algorithm>
#include <complex>
#include <limits>
#include <type_traits>

#include "muster/kernels/nn/compute_type.h"
#include "muster/kernels/products/sparse_factor.h"
#include "muster/kernels/products/vector_kernels.h"

namespace muster::internal {
namespace {

constexpr int64_t kMostSparseRows = 64;
constexpr int64_t kMostDotRows = 32;

double Operations(const Gemm<float>& g) {
  return static_cast<double>(g.rows * g.columns) * static_cast<double>(g.depth);
}

// Such an addend may be the output. Whether it is must not change the bits, so no choice asks.
bool HasWholeAddend(const Gemm<float>& g) {
  return g.epilogue.addend != nullptr && !g.epilogue.addend_is_row;
}

// The epilogue, for a part of `c` that holds the bare sums. Its addend must not be `c`.
void FinishSums(const Gemm<float>& g, int64_t row, int64_t rows, int64_t column, int64_t columns) {
  const Epilogue<float> e = g.epilogue;
  if (e.scale == 1 && e.addend == nullptr && !e.relu) return;
  const float floor = e.relu ? 0 : -std::numeric_limits<float>::infinity();
  RunVectorized<float>([=, all = g.c, stride = g.columns] {
    for (int64_t i = row; i < row + rows; ++i) {
      float* const c = all + i * stride + column;
      if (e.addend == nullptr) {
        for (int64_t j = 0; j < columns; ++j) c[j] = std::max(c[j] * e.scale, floor);
        continue;
      }
      const float* const addend = e.addend + (e.addend_is_row ? 0 : i * stride) + column;
      for (int64_t j = 0; j < columns; ++j) c[j] = std::max(c[j] * e.scale + addend[j], floor);
    }
  });
}

// For a few rows of `a`, and a transposed `b`, which is read once and where it lies.
absl::Status MultiplyByDots(const RunContext& run, const VectorKernels& kernels,
                            const Gemm<float>& g) {
  const int64_t width = DivideRoundingUp(kTileOperations, g.rows * g.depth * 16) * 16;
  return ForEachTile(run, DivideRoundingUp(g.columns, width), Operations(g), [&](int64_t tile) {
    const int64_t column = tile * width;
    const int64_t columns = std::min(width, g.columns - column);
    const DepthRun all = {.length = g.depth};
    kernels.dot_rows({.rows = g.rows,
                      .columns = columns,
                      .depth = {&all, 1},
                      .a = g.a,
                      .a_stride = g.depth,
                      .b = g.b + column * g.depth,
                      .b_rows = {g.depth},
                      .c = g.c + column,
                      .c_stride = g.columns});
    FinishSums(g, 0, g.rows, column, columns);
  });
}

template <typename T>
absl::Status MultiplyAsProduct(const RunContext& run, const Gemm<T>& g) {
  const DepthRun all = {.length = g.depth};
  const Product<T> product = {.rows = g.rows,
                              .columns = g.columns,
                              .depth = {&all, 1},
                              .a = g.a,
                              .a_rows = {g.transpose_a ? 1 : g.depth},
                              .a_step = g.transpose_a ? g.rows : 1,
                              .b = g.b,
                              .b_step = g.transpose_b ? 1 : g.columns,
                              .b_column_step = g.transpose_b ? g.depth : 1,
                              .c = g.c,
                              .c_rows = {g.columns},
                              .epilogue = g.epilogue};
  return Multiply<T>(run, {&product, 1});
}

// A matrix times a column, as a row times the transposed matrix. The output lies the same way.
absl::Status MultiplyByColumn(const RunContext& run, const VectorKernels& kernels,
                              const Gemm<float>& g) {
  MUSTER_RETURN_IF_ERROR(
      MultiplyByDots(run, kernels, {1, g.rows, g.depth, g.b, false, g.a, true, g.c}));
  FinishSums(g, 0, g.rows, 0, 1);
  return absl::OkStatus();
}

// With few terms, scaling the sums would be a good part of the work, so a factor is scaled instead.
absl::Status MultiplyScaledFactor(const RunContext& run, Gemm<float> g) {
  const float*& factor = g.rows < g.columns ? g.a : g.b;
  MUSTER_ASSIGN_OR_RETURN(
      Tensor scaled, Tensor::Allocate(DType::kFloat32, {std::min(g.rows, g.columns), g.depth}));
  RunVectorized<float>([factor, out = scaled.mutable_values<float>(), scale = g.epilogue.scale] {
    for (size_t i = 0; i < out.size(); ++i) out[i] = factor[i] * scale;
  });
  factor = scaled.data<float>();
  g.epilogue.scale = 1;
  return MultiplyAsProduct(run, g);
}

// Each way of multiplying rounds differently, so this choice looks neither at the number of rows
// nor at their zeros. Each of these ways computes all rows alike.
absl::Status MultiplySeparateRows(const RunContext& run, const VectorKernels* kernels,
                                  const Gemm<float>& g) {
  if (kernels != nullptr && g.depth > kShallow && !g.transpose_a && !HasWholeAddend(g)) {
    if (g.columns == 1) return MultiplyByColumn(run, *kernels, g);
    if (g.transpose_b) return MultiplyByDots(run, *kernels, g);
  }
  return MultiplyAsProduct(run, g);
}

absl::Status MultiplyFloats(const RunContext& run, const Gemm<float>& g) {
  const VectorKernels* const kernels = BestVectorKernels();
  if (run.site.separate_rows) return MultiplySeparateRows(run, kernels, g);
  if (kernels == nullptr) return MultiplyAsProduct(run, g);
  if (const auto done = MultiplyFewSparseTerms(run, *kernels, g)) return *done;
  if (g.depth <= kShallow) {
    return g.epilogue.scale != 1 ? MultiplyScaledFactor(run, g) : MultiplyAsProduct(run, g);
  }
  if (!g.transpose_a && !HasWholeAddend(g)) {
    if (g.columns == 1) return MultiplyByColumn(run, *kernels, g);
    if (g.transpose_b && g.rows <= kMostDotRows) return MultiplyByDots(run, *kernels, g);
    // It is not tiled, so it takes only a product that few threads could share.
    if (g.rows <= kMostSparseRows && Operations(g) < 4 * kTileOperations &&
        SumFewSparseRows(*kernels, g)) {
      FinishSums(g, 0, g.rows, 0, g.columns);
      return absl::OkStatus();
    }
  }
  return MultiplyAsProduct(run, g);
}

}  // namespace

template <typename T>
absl::Status Multiply(const RunContext& run, const Gemm<T>& gemm) {
  if (gemm.rows == 0 || gemm.columns == 0) return absl::OkStatus();
  if constexpr (std::is_same_v<T, float>) {
    if (gemm.depth > 0) return MultiplyFloats(run, gemm);
  }
  return MultiplyAsProduct(run, gemm);
}

template absl::Status Multiply(const RunContext&, const Gemm<float>&);
template absl::Status Multiply(const RunContext&, const Gemm<double>&);
template absl::Status Multiply(const RunContext&, const Gemm<uint64_t>&);
template absl::Status Multiply(const RunContext&, const Gemm<std::complex<double>>&);

}  // namespace muster::internal
