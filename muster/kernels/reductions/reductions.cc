// Reductions and scans along axes.
#include <bitset>
#include <cstring>
#include <utility>

#include "muster/kernels/array/conjugate.h"
#include "muster/kernels/reductions/reducer.h"
#include "muster/kernels/reductions/reduction_ops.h"
#include "muster/kernels/support/arguments.h"
#include "muster/kernels/support/elements.h"

namespace muster::internal {
namespace {

struct ReducedAxes {
  std::bitset<Tensor::kMaxRank> reduced;
  Shape result_shape;
  int64_t count = 1;  // Of the elements that go into each result.
};

absl::StatusOr<ReducedAxes> ReadAxes(const Shape& shape, const Tensor& axes, bool keep_dims) {
  MUSTER_ASSIGN_OR_RETURN(const Integers listed, ReadIntegers(axes, "the axes"));
  ReducedAxes out;
  for (const int64_t given : listed) {
    MUSTER_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(given, shape.rank()));
    if (out.reduced[axis]) return InvalidArgument("axis ", axis, " is listed twice");
    out.reduced[axis] = true;
    out.count *= shape[axis];
  }
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (!out.reduced[axis]) {
      out.result_shape.push_back(shape[axis]);
    } else if (keep_dims) {
      out.result_shape.push_back(1);
    }
  }
  return out;
}

// Reduces each run of neighbouring axes in turn, the outermost first, so that rows stay long.
absl::StatusOr<Tensor> ReduceRuns(const Reducer& reducer, Tensor x, const ReducedAxes& axes) {
  const Shape shape = x.shape();
  int64_t outer = 1;
  for (int axis = 0; axis < shape.rank();) {
    int64_t length = 1;
    for (; axis < shape.rank() && (axes.reduced[axis] || shape[axis] == 1); ++axis) {
      length *= shape[axis];
    }
    if (length > 1) {
      const AxisSplit split{outer, length, x.size() / (outer * length)};
      MUSTER_ASSIGN_OR_RETURN(x, ReduceMiddle(reducer, x, split, {x.size() / length}));
    }
    if (axis < shape.rank()) outer *= shape[axis++];
  }
  return std::move(x).Reshaped(axes.result_shape);
}

absl::StatusOr<Tensor> Reduce(Reduction reduction, Tensor x, const ReducedAxes& axes) {
  const DType dtype = x.dtype();
  MUSTER_ASSIGN_OR_RETURN(const Reducer* const reducer, Reducer::Find(reduction, dtype));
  if (x.size() == 0) return Identities(reduction, dtype, axes.result_shape);
  if (reducer->dtype == dtype) return ReduceRuns(*reducer, std::move(x), axes);
  MUSTER_ASSIGN_OR_RETURN(x, Cast(std::move(x), reducer->dtype));
  MUSTER_ASSIGN_OR_RETURN(x, ReduceRuns(*reducer, std::move(x), axes));
  return Cast(std::move(x), dtype);
}

// A dtype in which neither the sum nor the count of a mean overflows.
DType DTypeForMean(DType dtype) {
  if (IsSignedInteger(dtype)) return DType::kInt64;
  if (IsUnsignedInteger(dtype)) return DType::kUInt64;
  return dtype == DType::kFloat16 || dtype == DType::kBFloat16 ? DType::kFloat32 : dtype;
}

absl::StatusOr<Tensor> Mean(Tensor x, const ReducedAxes& axes) {
  static const BinaryOp& divide = *FindBinaryOp("Div");
  const DType dtype = x.dtype();
  const DType wide = DTypeForMean(dtype);
  MUSTER_ASSIGN_OR_RETURN(x, Cast(std::move(x), wide));
  MUSTER_ASSIGN_OR_RETURN(x, Reduce(Reduction::kSum, std::move(x), axes));
  // The mean of no integers is 0, and of no floats NaN.
  if (axes.count != 0 || !IsInteger(dtype)) {
    MUSTER_ASSIGN_OR_RETURN(Tensor count, Cast(Tensor::Scalar(axes.count), wide));
    MUSTER_ASSIGN_OR_RETURN(x, Apply(divide, std::move(x), std::move(count)));
  }
  return Cast(std::move(x), dtype);
}

absl::StatusOr<Tensor> EuclideanNorm(Tensor x, const ReducedAxes& axes) {
  const DType dtype = x.dtype();
  if (!IsNumeric(dtype)) return UnsupportedDType(dtype);
  MUSTER_ASSIGN_OR_RETURN(
      x, Cast(std::move(x), IsComplex(dtype) ? DType::kComplex128 : DType::kFloat64));
  MUSTER_ASSIGN_OR_RETURN(x, Apply(*FindBinaryOp("Mul"), Conjugate(x), x));
  MUSTER_ASSIGN_OR_RETURN(x, Reduce(Reduction::kSum, std::move(x), axes));
  MUSTER_ASSIGN_OR_RETURN(x, Apply(*FindUnaryOp("Sqrt"), std::move(x)));
  return Cast(std::move(x), dtype);
}

template <Reduction kReduction>
absl::StatusOr<Tensor> ReduceBy(Tensor x, const ReducedAxes& axes) {
  return Reduce(kReduction, std::move(x), axes);
}

bool IsEmptyList(const Tensor& axes) { return axes.size() == 0 && IsInteger(axes.dtype()); }

// Gradients reduce over no axes all the time, so that case skips all else for the usual dtype.
void AddReduction(OpTable& ops, std::string name,
                  absl::StatusOr<Tensor> (*reduce)(Tensor, const ReducedAxes&),
                  DType usual_dtype = DType::kFloat32) {
  ops.Add(std::move(name), "input, reduction_indices -> output",
          [=](NodeInfo& node) -> Kernel {
            return [=, keep_dims = node.Get("keep_dims", false)](KernelContext& context) {
              Tensor x = context.TakeInput(0);
              if (x.dtype() == usual_dtype && IsEmptyList(context.input(1))) {
                context.SetOutput(0, std::move(x));
                return absl::OkStatus();
              }
              MUSTER_ASSIGN_OR_RETURN(const ReducedAxes axes,
                                      ReadAxes(x.shape(), context.input(1), keep_dims));
              return SetResult(context, reduce(std::move(x), axes));
            };
          },
          {.shape_inputs = {1}});
}

struct Scan {
  Reduction reduction;
  bool exclusive;
  bool reverse;

  absl::Status operator()(KernelContext& context) const {
    const Tensor& input = context.input(0);
    MUSTER_RETURN_IF_ERROR(ExpectRank(context.input(1), 0, "the axis"));
    MUSTER_ASSIGN_OR_RETURN(const int64_t given, ReadInteger(context.input(1), "the axis"));
    MUSTER_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(given, input.rank()));
    MUSTER_ASSIGN_OR_RETURN(const Reducer* const reducer,
                            Reducer::FindRunning(reduction, input.dtype()));
    MUSTER_ASSIGN_OR_RETURN(const Tensor x, Cast(input, reducer->dtype));
    MUSTER_ASSIGN_OR_RETURN(Tensor out, Identities(reduction, x.dtype(), x.shape()));
    if (x.size() > 0) Run(*reducer, x, AxisSplit::Around(x.shape(), axis), out);
    return SetResult(context, Cast(std::move(out), input.dtype()));
  }

  // `out` starts as identities.
  void Run(const Reducer& reducer, const Tensor& x, AxisSplit split, Tensor& out) const {
    const auto row_bytes = static_cast<int64_t>(split.inner * ElementSize(x.dtype()));
    const int64_t step = reverse ? -row_bytes : row_bytes;
    for (int64_t block = 0; block < split.outer; ++block) {
      int64_t at = (block * split.length + (reverse ? split.length - 1 : 0)) * row_bytes;
      if (!exclusive) reducer.Accumulate(x.bytes() + at, out.mutable_bytes() + at, split.inner);
      for (int64_t i = 1; i < split.length; ++i, at += step) {
        reducer.combine(out.bytes() + at, 1, x.bytes() + (exclusive ? at : at + step), 1,
                        out.mutable_bytes() + at + step, split.inner);
      }
    }
  }
};

void AddScan(OpTable& ops, std::string name, Reduction reduction) {
  ops.Add(std::move(name), "x, axis -> out", [=](NodeInfo& node) -> Kernel {
    return Scan{reduction, node.Get("exclusive", false), node.Get("reverse", false)};
  });
}

}  // namespace

void AddAxisReductionOps(OpTable& ops) {
  AddReduction(ops, "Sum", ReduceBy<Reduction::kSum>);
  AddReduction(ops, "Prod", ReduceBy<Reduction::kProd>);
  AddReduction(ops, "Min", ReduceBy<Reduction::kMin>);
  AddReduction(ops, "Max", ReduceBy<Reduction::kMax>);
  AddReduction(ops, "All", ReduceBy<Reduction::kAll>, DType::kBool);
  AddReduction(ops, "Any", ReduceBy<Reduction::kAny>, DType::kBool);
  AddReduction(ops, "Mean", Mean);
  AddReduction(ops, "EuclideanNorm", EuclideanNorm, /*usual_dtype=*/DType::kInvalid);
  AddScan(ops, "Cumsum", Reduction::kSum);
  AddScan(ops, "Cumprod", Reduction::kProd);
}

}  // namespace muster::internal
