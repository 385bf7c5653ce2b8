// Ops that read shapes, compute with them or change them, and move no element.

#include <algorithm>
#include <vector>

#include "muster/kernels/array/array_ops.h"
#include "muster/kernels/array/sizes.h"
#include "muster/kernels/array/with_attr.h"
#include "muster/kernels/internal/broadcast.h"
#include "muster/kernels/support/variants.h"

namespace muster::internal {
namespace {

absl::Status SetIntegers(KernelContext& context, int output, DType dtype,
                         std::span<const int64_t> values) {
  MUSTER_ASSIGN_OR_RETURN(Tensor vector, MakeIntegers(dtype, {std::ssize(values)}, values));
  context.SetOutput(output, std::move(vector));
  return absl::OkStatus();
}

absl::Status Shapes(KernelContext& context, DType dtype) {
  for (int i = 0; i < context.num_inputs(); ++i) {
    MUSTER_RETURN_IF_ERROR(SetIntegers(context, i, dtype, ShapeOf(context.input(i))));
  }
  return absl::OkStatus();
}

absl::Status Size(KernelContext& context, DType dtype) {
  const int64_t size = ShapeOf(context.input(0)).ElementCount().value_or(0);
  return SetResult(context, MakeIntegers(dtype, {}, {&size, 1}));
}

absl::Status Rank(KernelContext& context) {
  return SetResult(context, Tensor::Scalar<int32_t>(ShapeOf(context.input(0)).rank()));
}

absl::Status Reshape(KernelContext& context) {
  const Tensor& sizes = context.input(1);
  if (sizes.rank() > 1 || sizes.size() > Tensor::kMaxRank) {
    return InvalidArgument("the new shape must be a short vector, but is ", sizes.TypeString());
  }
  MUSTER_ASSIGN_OR_RETURN(const Integers wanted, ReadIntegers(sizes, "shape"));
  MUSTER_ASSIGN_OR_RETURN(Shape shape, InferShape(context.input(0).shape(), Shape(wanted)));
  return SetResult(context, context.TakeInput(0).Reshaped(std::move(shape)));
}

absl::Status ExpandDims(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const int64_t dim, ReadInteger(context.input(1), "dim"));
  Shape shape = context.input(0).shape();
  MUSTER_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(dim, shape.rank() + 1));
  shape.insert(shape.begin() + axis, 1);
  return SetResult(context, context.TakeInput(0).Reshaped(std::move(shape)));
}

absl::Status Squeeze(KernelContext& context, const std::vector<int64_t>& dims) {
  constexpr int64_t kDropped = -1;
  const Shape& original = context.input(0).shape();
  Shape shape = original;
  for (const int64_t dim : dims) {
    MUSTER_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(dim, shape.rank()));
    if (original[axis] != 1) {
      return InvalidArgument("cannot squeeze axis ", dim, " of the shape ", original);
    }
    shape[axis] = kDropped;
  }
  shape.erase(std::remove(shape.begin(), shape.end(), dims.empty() ? 1 : kDropped), shape.end());
  return SetResult(context, context.TakeInput(0).Reshaped(std::move(shape)));
}

absl::Status BroadcastArgs(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const Shape a, ReadShape(context.input(0), "s0"));
  MUSTER_ASSIGN_OR_RETURN(const Shape b, ReadShape(context.input(1), "s1"));
  MUSTER_ASSIGN_OR_RETURN(const Shape full, BroadcastShapes(a, b));
  return SetIntegers(context, 0, context.input(0).dtype(), full);
}

// For each operand, the axes to sum a gradient over.
absl::Status BroadcastGradientArgs(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const Shape a, ReadShape(context.input(0), "s0"));
  MUSTER_ASSIGN_OR_RETURN(const Shape b, ReadShape(context.input(1), "s1"));
  MUSTER_ASSIGN_OR_RETURN(const Shape full, BroadcastShapes(a, b));
  const int examined = a == b ? 0 : full.rank();
  for (int output = 0; output < 2; ++output) {
    const Shape& own = output == 0 ? a : b;
    const int added = full.rank() - own.rank();
    Integers axes;
    for (int axis = 0; axis < examined; ++axis) {
      if (axis < added || own[axis - added] == 1) axes.push_back(axis);
    }
    MUSTER_RETURN_IF_ERROR(SetIntegers(context, output, context.input(0).dtype(), axes));
  }
  return absl::OkStatus();
}

absl::Status ConcatOffset(KernelContext& context) {
  if (context.num_outputs() == 0) return InvalidArgument("there are no shapes");
  MUSTER_ASSIGN_OR_RETURN(const int32_t dim, ReadScalar<int32_t>(context.input(0), "concat_dim"));
  MUSTER_ASSIGN_OR_RETURN(Shape expected, ReadShape(context.input(1), "shape"));
  MUSTER_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(dim, expected.rank()));
  Integers offset(expected.size());
  for (int i = 0; i < context.num_outputs(); ++i) {
    MUSTER_ASSIGN_OR_RETURN(const Shape shape, ReadShape(context.input(i + 1), "shape"));
    if (shape.rank() == expected.rank()) expected[axis] = shape[axis];
    if (shape != expected) {
      return InvalidArgument("shape ", i, " is ", shape, ", but should be ", expected);
    }
    MUSTER_RETURN_IF_ERROR(SetIntegers(context, i, context.input(1).dtype(), offset));
    MUSTER_ASSIGN_OR_RETURN(offset[axis], AddSizes(offset[axis], shape[axis]));
  }
  return absl::OkStatus();
}

absl::Status UnravelIndex(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const Tensor indices, ToInt64(context.input(0), "indices"));
  MUSTER_ASSIGN_OR_RETURN(const Shape dims, ReadShape(context.input(1), "dims"));
  if (indices.rank() > 1 || indices.size() == 0) {
    return InvalidArgument("indices must be a scalar or a vector with elements, but has shape ",
                           indices.shape());
  }
  const int64_t count = CountFrom(dims, 0);
  MUSTER_ASSIGN_OR_RETURN(
      Tensor out, Tensor::Allocate(DType::kInt64, indices.shape().WithLeading(dims.rank())));
  for (int64_t i = 0; i < indices.size(); ++i) {
    int64_t rest = indices.data<int64_t>()[i];
    if (rest < 0 || rest >= count) {
      return InvalidArgument("index ", rest, " is out of range for the shape ", dims);
    }
    for (int axis = dims.rank() - 1; axis >= 0; rest /= dims[axis--]) {
      out.mutable_data<int64_t>()[axis * indices.size() + i] = rest % dims[axis];
    }
  }
  return SetResult(context,
                   MakeIntegers(context.input(0).dtype(), out.shape(), out.values<int64_t>()));
}

}  // namespace

void AddShapeOps(OpTable& ops) {
  ops.Add("Shape", "input -> output", WithAttr(Shapes, "out_type", DType::kInt32),
          {.reads_only_shapes = true});
  ops.Add("ShapeN", "input*N -> output*N", WithAttr(Shapes, "out_type", DType::kInt32),
          {.reads_only_shapes = true});
  ops.Add("Size", "input -> output", WithAttr(Size, "out_type", DType::kInt32),
          {.reads_only_shapes = true});
  ops.Add("Rank", "input -> output", Rank, {.reads_only_shapes = true});
  ops.Add("Reshape", "tensor, shape -> output", Reshape, {.shape_inputs = {1}});
  ops.Add("ExpandDims", "input, dim -> output", ExpandDims, {.shape_inputs = {1}});
  ops.Add("Squeeze", "input -> output", WithAttr(Squeeze, "squeeze_dims", std::vector<int64_t>()));
  ops.Add("BroadcastArgs", "s0, s1 -> r0", BroadcastArgs);
  ops.Add("BroadcastGradientArgs", "s0, s1 -> r0, r1", BroadcastGradientArgs,
          {.shape_inputs = {0, 1}});
  ops.Add("ConcatOffset", "concat_dim, shape*N -> offset*N", ConcatOffset);
  ops.Add("UnravelIndex", "indices, dims -> output", UnravelIndex);
}

}  // namespace muster::internal
