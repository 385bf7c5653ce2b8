// Ops that make tensors by repeating or counting.

#include <cstring>

#include "muster/kernels/array/array_ops.h"
#include "muster/kernels/array/range.h"
#include "muster/kernels/array/sizes.h"
#include "muster/kernels/array/strided_copy.h"
#include "muster/kernels/array/with_attr.h"
#include "muster/kernels/support/elements.h"
#include "muster/kernels/support/variants.h"
#include "muster/values/support/dispatch.h"

namespace muster::internal {
namespace {

// Old graphs pass a vector of one element where a scalar is meant.
absl::Status ExpectOneElement(const Tensor& tensor, std::string_view what) {
  return tensor.rank() == 1 && tensor.size() == 1 ? absl::OkStatus() : ExpectRank(tensor, 0, what);
}

absl::Status Fill(KernelContext& context) {
  Tensor dims = context.TakeInput(0);
  if (dims.rank() == 0) {
    MUSTER_ASSIGN_OR_RETURN(dims, dims.Reshaped({1}));
  }
  MUSTER_ASSIGN_OR_RETURN(Shape shape, ReadShape(dims, "dims"));
  MUSTER_RETURN_IF_ERROR(ExpectOneElement(context.input(1), "value"));
  return SetResult(context, Filled(std::move(shape), context.input(1)));
}

absl::Status ZerosLike(KernelContext& context) {
  Tensor x = context.TakeInput(0);
  if (x.dtype() == DType::kVariant) return SetResult(context, ZerosLikeVariant(x));
  if (!IsPlain(x.dtype()) || !x.unique()) {
    return SetResult(context, Tensor::Zeros(x.dtype(), x.shape()));
  }
  std::memset(x.mutable_bytes(), 0, x.byte_size());
  return SetResult(context, std::move(x));
}

absl::Status OnesLike(KernelContext& context) {
  const Tensor& x = context.input(0);
  Tensor one;
  MUSTER_RETURN_IF_ERROR(
      Dispatch(kNumbers | kBools, x.dtype(), [&]<typename T>() { one = Tensor::Scalar(T(1)); }));
  return SetResult(context, Filled(x.shape(), one));
}

template <typename T>
absl::StatusOr<Tensor> MakeRange(T start, T limit, T delta) {
  if (delta > 0 ? start > limit : delta < 0 && start < limit) {
    return InvalidArgument("steps of ", delta, " cannot lead from ", start, " to ", limit);
  }
  MUSTER_ASSIGN_OR_RETURN(const int64_t length, RangeLength(start, limit, delta));
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(kDTypeOf<T>, {length}));
  // An offset from the start may overflow an integer, though the sum does not.
  using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  T* const values = out.mutable_data<T>();
  for (int64_t i = 0; i < length; ++i) {
    values[i] = static_cast<T>(Wrapping(start) + Wrapping(i) * Wrapping(delta));
  }
  return out;
}

absl::Status Range(KernelContext& context) {
  const Tensor& start = context.input(0);
  const Tensor& limit = context.input(1);
  const Tensor& delta = context.input(2);
  MUSTER_RETURN_IF_ERROR(ExpectOneElement(start, "start"));
  MUSTER_RETURN_IF_ERROR(ExpectOneElement(limit, "limit"));
  MUSTER_RETURN_IF_ERROR(ExpectOneElement(delta, "delta"));
  MUSTER_RETURN_IF_ERROR(ExpectSameDType(start, limit));
  MUSTER_RETURN_IF_ERROR(ExpectSameDType(start, delta));
  return SetResult(context, Dispatch(kIndices | kWideFloats, start.dtype(), [&]<typename T>() {
                     return MakeRange(start.scalar<T>(), limit.scalar<T>(), delta.scalar<T>());
                   }));
}

absl::Status BroadcastTo(KernelContext& context) {
  const Tensor& input = context.input(0);
  MUSTER_ASSIGN_OR_RETURN(const Shape shape, ReadShape(context.input(1), "shape"));
  MUSTER_ASSIGN_OR_RETURN(const Layout layout, StretchedLayout(input.shape(), shape));
  return SetResult(context, ReadBox(shape, input, layout, shape));
}

absl::Status Tile(KernelContext& context) {
  const Tensor& input = context.input(0);
  MUSTER_ASSIGN_OR_RETURN(const Integers multiples,
                          ReadPerAxis(context.input(1), input.rank(), "multiples"));
  const Layout dense = DenseLayout(input.shape());
  Shape shape = input.shape();
  Shape box;
  Layout repeating;
  for (int axis = 0; axis < input.rank(); ++axis) {
    if (multiples[axis] < 0) {
      return InvalidArgument("multiples must not be negative: ", ListToString(multiples));
    }
    MUSTER_ASSIGN_OR_RETURN(shape[axis], MultiplySizes(shape[axis], multiples[axis]));
    box.insert(box.end(), {multiples[axis], input.dim(axis)});
    repeating.strides.insert(repeating.strides.end(), {0, dense.strides[axis]});
  }
  return SetResult(context, ReadBox(box, input, repeating, std::move(shape)));
}

absl::Status Empty(KernelContext& context, DType dtype) {
  MUSTER_ASSIGN_OR_RETURN(Shape shape, ReadShape(context.input(0), "shape"));
  return SetResult(context, Tensor::Zeros(dtype, std::move(shape)));
}

// Tensors are copied when they are written to, and so need no copy before.
absl::Status PassOn(KernelContext& context) { return SetResult(context, context.TakeInput(0)); }

absl::Status OneHot(KernelContext& context, int64_t given_axis) {
  MUSTER_ASSIGN_OR_RETURN(const Tensor indices, ToInt64(context.input(0), "indices"));
  MUSTER_ASSIGN_OR_RETURN(const int64_t depth, ReadScalar<int32_t>(context.input(1), "depth"));
  const Tensor& on = context.input(2);
  const Tensor& off = context.input(3);
  MUSTER_RETURN_IF_ERROR(ExpectRank(on, 0, "on_value"));
  MUSTER_RETURN_IF_ERROR(ExpectRank(off, 0, "off_value"));
  MUSTER_RETURN_IF_ERROR(ExpectSameDType(on, off));
  if (given_axis < -1) return InvalidArgument("axis must be -1 or more, but is ", given_axis);
  MUSTER_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(given_axis, indices.rank() + 1));

  Shape shape = indices.shape();
  shape.insert(shape.begin() + axis, depth);
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Filled(std::move(shape), off));
  const int64_t inner = CountFrom(indices.shape(), axis);
  for (int64_t first = 0; first < indices.size(); first += inner) {
    for (int64_t i = 0; i < inner; ++i) {
      const int64_t hot = indices.data<int64_t>()[first + i];
      if (hot >= 0 && hot < depth) CopyElements(on, 0, 1, out, first * depth + hot * inner + i);
    }
  }
  return SetResult(context, std::move(out));
}

}  // namespace

void AddFillOps(OpTable& ops) {
  ops.Add("Fill", "dims, value -> output", Fill, {.shape_inputs = {0}, .expands = true});
  ops.Add("Empty", "shape -> output", WithAttr(Empty, "dtype"),
          {.shape_inputs = {0}, .expands = true});
  ops.Add("DeepCopy", "x -> y", PassOn);
  ops.Add("GuaranteeConst", "input -> output", PassOn);
  ops.Add("ZerosLike", "x -> y", ZerosLike, {.reads_only_shapes = true});
  ops.Add("OnesLike", "x -> y", OnesLike, {.reads_only_shapes = true});
  ops.Add("Range", "start, limit, delta -> output", Range,
          {.shape_inputs = {0, 1, 2}, .expands = true});
  ops.Add("BroadcastTo", "input, shape -> output", BroadcastTo,
          {.shape_inputs = {1}, .expands = true});
  ops.Add("Tile", "input, multiples -> output", Tile, {.shape_inputs = {1}, .expands = true});
  ops.Add("OneHot", "indices, depth, on_value, off_value -> output", WithAttr(OneHot, "axis", -1),
          {.shape_inputs = {1}, .expands = true});
}

}  // namespace muster::internal
