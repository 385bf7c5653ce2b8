#include "muster/kernels/products/gemm.h"

#include <dnnl.h>

#include <algorithm>
#include <atomic>
#include <complex>
#include <limits>
#include <type_traits>

#include "muster/kernels/nn/compute_type.h"
#include "muster/kernels/products/sparse_factor.h"
#include "muster/kernels/products/transpose.h"
#include "muster/kernels/products/vector_kernels.h"

// From OpenMP, whose header differs between compilers.
extern "C" int omp_get_max_threads();            // NOLINT(readability-identifier-naming)
extern "C" void omp_set_num_threads(int count);  // NOLINT(readability-identifier-naming)

namespace muster::internal {
namespace {

// Up to this many rows, columns or terms, a call of oneDNN is spent on packing its operands.
constexpr int64_t kThin = 64;
constexpr int64_t kMostDotRows = 32;

double Operations(const Gemm<float>& g) {
  return static_cast<double>(g.rows * g.columns) * static_cast<double>(g.depth);
}

// Such an addend may be the output. Whether it is must not change the bits, so no choice asks.
bool HasWholeAddend(const Gemm<float>& g) {
  return g.epilogue.addend != nullptr && !g.epilogue.addend_is_row;
}

// oneDNN's results change with its number of threads, so it is given only the calling one.
class OnOneThread {
 public:
  OnOneThread() { omp_set_num_threads(1); }
  ~OnOneThread() { omp_set_num_threads(before_); }
  OnOneThread(const OnOneThread&) = delete;
  OnOneThread& operator=(const OnOneThread&) = delete;

 private:
  int before_ = omp_get_max_threads();
};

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

bool MultiplyTileWithOneDnn(Gemm<float> g, int64_t row, int64_t rows, int64_t column,
                            int64_t columns) {
  float alpha = 1;
  float beta = 0;
  if (HasWholeAddend(g)) {
    for (int64_t i = row; i < row + rows && g.epilogue.addend != g.c; ++i) {
      std::copy_n(g.epilogue.addend + i * g.columns + column, columns,
                  g.c + i * g.columns + column);
    }
    alpha = g.epilogue.scale;
    beta = 1;
    g.epilogue = {.relu = g.epilogue.relu};
  }
  const OnOneThread one_thread;
  const dnnl_status_t status =
      dnnl_sgemm(g.transpose_a ? 'T' : 'N', g.transpose_b ? 'T' : 'N', rows, columns, g.depth,
                 alpha, g.a + row * (g.transpose_a ? 1 : g.depth), g.transpose_a ? g.rows : g.depth,
                 g.b + column * (g.transpose_b ? g.depth : 1), g.transpose_b ? g.depth : g.columns,
                 beta, g.c + row * g.columns + column, g.columns);
  FinishSums(g, row, rows, column, columns);
  return status == dnnl_success;
}

absl::Status MultiplyWithOneDnn(const RunContext& run, const Gemm<float>& g) {
  constexpr int64_t kSide = 512;
  const int64_t down = DivideRoundingUp(g.rows, kSide);
  const int64_t across = DivideRoundingUp(g.columns, kSide);
  const int64_t height = DivideRoundingUp(g.rows, down);
  const int64_t width = DivideRoundingUp(g.columns, across);
  std::atomic<bool> failed = false;
  MUSTER_RETURN_IF_ERROR(ForEachTile(run, down * across, Operations(g), [&](int64_t tile) {
    const int64_t row = tile / across * height;
    const int64_t column = tile % across * width;
    if (!MultiplyTileWithOneDnn(g, row, std::min(height, g.rows - row), column,
                                std::min(width, g.columns - column))) {
      failed = true;
    }
  }));
  if (!failed) return absl::OkStatus();
  return ResourceExhausted("oneDNN could not multiply matrices of ", Shape{g.rows, g.depth},
                           " and ", Shape{g.depth, g.columns});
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
  Tensor upright;
  if (g.transpose_b) {
    MUSTER_ASSIGN_OR_RETURN(upright, Tensor::Allocate(kDTypeOf<T>, {g.depth, g.columns}));
    TransposeMatrix(g.columns, g.depth, g.b, {g.depth}, upright.mutable_data<T>(), {g.columns});
  }
  const DepthRun all = {.length = g.depth};
  const Product<T> product = {.rows = g.rows,
                              .columns = g.columns,
                              .depth = {&all, 1},
                              .a = g.a,
                              .a_rows = {g.transpose_a ? 1 : g.depth},
                              .a_step = g.transpose_a ? g.rows : 1,
                              .b = g.transpose_b ? upright.data<T>() : g.b,
                              .b_step = g.columns,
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
// nor at their zeros. Each of these ways computes all rows alike, which oneDNN does not promise.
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
  const int64_t thin = g.transpose_b ? kMostDotRows : kThin;
  if (kernels == nullptr || std::min({g.rows, g.columns, g.depth}) > thin) {
    return MultiplyWithOneDnn(run, g);
  }
  if (const auto done = MultiplyFewSparseTerms(run, *kernels, g)) return *done;
  if (g.depth <= kShallow) {
    return g.epilogue.scale != 1 ? MultiplyScaledFactor(run, g) : MultiplyAsProduct(run, g);
  }
  if (!g.transpose_a && !HasWholeAddend(g)) {
    if (g.columns == 1) return MultiplyByColumn(run, *kernels, g);
    if (g.transpose_b && g.rows <= kMostDotRows) return MultiplyByDots(run, *kernels, g);
    // It is not tiled, so it takes only a product that few threads could share.
    if (g.rows <= kThin && Operations(g) < 4 * kTileOperations && SumFewSparseRows(*kernels, g)) {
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
