#include "muster/kernels/products/matmul.h"

#include <complex>
#include <utility>

#include "muster/engine/support/kernel_access.h"
#include "muster/kernels/internal/broadcast.h"
#include "muster/kernels/internal/families.h"
#include "muster/kernels/nn/compute_type.h"
#include "muster/kernels/products/fused_tail.h"
#include "muster/kernels/support/arguments.h"
#include "muster/kernels/support/cast.h"

namespace muster::internal {
namespace {

absl::StatusOr<MatMulSizes> MeasureLastAxes(const Tensor& a, const Tensor& b,
                                            MatMulOptions options) {
  const auto size = [](const Tensor& x, bool last) { return x.dim(x.rank() - (last ? 1 : 2)); };
  const int64_t depth = size(a, !options.transpose_a);
  if (depth != size(b, options.transpose_b)) {
    return InvalidArgument("cannot multiply matrices of shapes ", a.shape(),
                           options.transpose_a ? " (transposed)" : "", " and ", b.shape(),
                           options.transpose_b ? " (transposed)" : "");
  }
  return MatMulSizes{size(a, options.transpose_a), size(b, !options.transpose_b), depth};
}

absl::StatusOr<Tensor> Widen(const Tensor& x, DType wide, bool conjugate) {
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Cast(x, wide));
  if (conjugate && IsComplex(wide)) {
    out.MakeUnique();
    for (auto& value : out.mutable_values<std::complex<double>>()) value = std::conj(value);
  }
  return out;
}

// Multiplies the matrices of `a` and `b` as `loop` pairs them.
template <typename T>
absl::Status MultiplyEach(const RunContext& run, const Gemm<T>& first, const BroadcastLoop& loop) {
  const int64_t a_size = first.rows * first.depth;
  const int64_t b_size = first.depth * first.columns;
  absl::Status status;
  loop.ForEachRow([&](int64_t position, const BroadcastLoop::Offsets& offsets) {
    for (int64_t i = 0; i < loop.row_length() && status.ok(); ++i) {
      Gemm<T> gemm = first;
      gemm.a += (offsets[0] + i * loop.step(0)) * a_size;
      gemm.b += (offsets[1] + i * loop.step(1)) * b_size;
      gemm.c += (position + i) * first.rows * first.columns;
      status = run.cancel.cancelled() ? run.cancel.status() : Multiply(run, gemm);
    }
  });
  return status;
}

// For tensors of a compute type.
absl::StatusOr<Tensor> MultiplyBatches(const RunContext& run, const Tensor& a, const Tensor& b,
                                       MatMulOptions options) {
  MUSTER_ASSIGN_OR_RETURN(MatMulSizes sizes, MeasureLastAxes(a, b, options));
  const Shape a_batch = a.shape().Axes(0, a.rank() - 2);
  const Shape b_batch = b.shape().Axes(0, b.rank() - 2);
  MUSTER_ASSIGN_OR_RETURN(const Shape batch, BroadcastShapes(a_batch, b_batch));
  Shape shape = batch;
  shape.insert(shape.end(), {sizes.rows, sizes.columns});
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(a.dtype(), std::move(shape)));
  if (out.size() == 0) return out;

  // Matrices that all meet the same `b` are the rows of one tall matrix.
  const bool stacked = b_batch.ElementCount() == 1 && !options.transpose_a;
  if (stacked) sizes.rows = out.size() / sizes.columns;
  MUSTER_RETURN_IF_ERROR(Dispatch(kSumTypes, a.dtype(), [&]<typename T>() {
    const Gemm<T> gemm = MakeGemm(sizes, options, a.data<T>(), b.data<T>(), out.mutable_data<T>());
    if (stacked) return Multiply(run, gemm);
    return MultiplyEach(run, gemm, BroadcastLoop(batch, {&a_batch, &b_batch}));
  }));
  return out;
}

absl::StatusOr<Kernel> MakeMatMul(NodeInfo& node) {
  const MatMulOptions options = {node.Get("transpose_a", false), node.Get("transpose_b", false)};
  MUSTER_ASSIGN_OR_RETURN(FusedTail tail, FusedTail::Read(node));
  const Arithmetic arithmetic = tail.arithmetic();
  auto kernel = [options, tail = std::move(tail)](KernelContext& context) -> absl::Status {
    const Tensor& a = context.input(0);
    const Tensor& b = context.input(1);
    MUSTER_ASSIGN_OR_RETURN(const MatMulSizes sizes, MeasureMatMul(a, b, options));
    MUSTER_RETURN_IF_ERROR(tail.Check(context, sizes.columns));
    MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(a.dtype(), {sizes.rows, sizes.columns}));
    MUSTER_RETURN_IF_ERROR(Dispatch(kSumTypes, a.dtype(), [&]<typename T>() {
      Gemm<T> gemm = MakeGemm(sizes, options, a.data<T>(), b.data<T>(), out.mutable_data<T>());
      gemm.epilogue = tail.MakeEpilogue<T>(context);
      return Multiply(RunOf(context), gemm);
    }));
    return tail.Finish(context, std::move(out));
  };
  return Widening(arithmetic, AllInputs(node), std::move(kernel));
}

MatMulOptions ReadAdjoints(NodeInfo& node) {
  return {node.Get("adj_x", false), node.Get("adj_y", false), true};
}

// The first version does not broadcast.
Kernel MakeBatchMatMul(NodeInfo& node) {
  return [options = ReadAdjoints(node)](KernelContext& context) {
    const Tensor& a = context.input(0);
    const Tensor& b = context.input(1);
    const int batch_rank = std::max(a.rank() - 2, 0);
    if (a.rank() != b.rank() || a.shape().Axes(0, batch_rank) != b.shape().Axes(0, batch_rank)) {
      return InvalidArgument("the batch axes of ", a.shape(), " and ", b.shape(), " differ");
    }
    return SetResult(context, BatchMatMul(RunOf(context), a, b, options));
  };
}

Kernel MakeBatchMatMulV2(NodeInfo& node) {
  return [options = ReadAdjoints(node)](KernelContext& context) {
    return SetResult(context,
                     BatchMatMul(RunOf(context), context.input(0), context.input(1), options));
  };
}

// Its factors are dense all the same, and either may be bfloat16.
Kernel MakeSparseMatMul(NodeInfo& node) {
  const MatMulOptions options = {node.Get("transpose_a", false), node.Get("transpose_b", false)};
  return [options](KernelContext& context) -> absl::Status {
    MUSTER_ASSIGN_OR_RETURN(const Tensor a, Cast(context.input(0), DType::kFloat32));
    MUSTER_ASSIGN_OR_RETURN(const Tensor b, Cast(context.input(1), DType::kFloat32));
    MUSTER_RETURN_IF_ERROR(MeasureMatMul(a, b, options).status());
    return SetResult(context, BatchMatMul(RunOf(context), a, b, options));
  };
}

Kernel MakeBatchMatMulV3(NodeInfo& node) {
  return [options = ReadAdjoints(node),
          dtype = node.Get<DType>("Tout")](KernelContext& context) -> absl::Status {
    MUSTER_ASSIGN_OR_RETURN(const Tensor a, Cast(context.input(0), dtype));
    MUSTER_ASSIGN_OR_RETURN(const Tensor b, Cast(context.input(1), dtype));
    return SetResult(context, BatchMatMul(RunOf(context), a, b, options));
  };
}

}  // namespace

absl::StatusOr<MatMulSizes> MeasureMatMul(const Tensor& a, const Tensor& b, MatMulOptions options) {
  if (a.rank() != 2 || b.rank() != 2) {
    return InvalidArgument("expected two matrices, got shapes ", a.shape(), " and ", b.shape());
  }
  return MeasureLastAxes(a, b, options);
}

absl::StatusOr<Tensor> BatchMatMul(const RunContext& run, const Tensor& a, const Tensor& b,
                                   MatMulOptions options) {
  MUSTER_RETURN_IF_ERROR(ExpectSameDType(a, b));
  MUSTER_RETURN_IF_ERROR(ExpectMinRank(a, 2, "the first factor"));
  MUSTER_RETURN_IF_ERROR(ExpectMinRank(b, 2, "the second factor"));
  MUSTER_ASSIGN_OR_RETURN(const DType wide, ComputeType(Arithmetic::kSums, a.dtype()));
  if (wide == a.dtype() && !IsComplex(wide)) return MultiplyBatches(run, a, b, options);
  MUSTER_ASSIGN_OR_RETURN(const Tensor x, Widen(a, wide, options.conjugate && options.transpose_a));
  MUSTER_ASSIGN_OR_RETURN(const Tensor y, Widen(b, wide, options.conjugate && options.transpose_b));
  MUSTER_ASSIGN_OR_RETURN(Tensor out, MultiplyBatches(run, x, y, options));
  return Cast(std::move(out), a.dtype());
}

void AddProductOps(OpTable& ops) {
  ops.Add("MatMul", "a, b -> product", MakeMatMul);
  ops.Add("_FusedMatMul", "a, b, args* -> product", MakeMatMul);
  ops.Add("SparseMatMul", "a, b -> product", MakeSparseMatMul);
  ops.Add("BatchMatMul", "x, y -> output", MakeBatchMatMul);
  ops.Add("BatchMatMulV2", "x, y -> output", MakeBatchMatMulV2);
  ops.Add("BatchMatMulV3", "x, y -> output", MakeBatchMatMulV3);
}

}  // namespace muster::internal
