// Ops that join tensors along an axis, or cut one along it.

#include <algorithm>

#include "muster/kernels/array/array_ops.h"
#include "muster/kernels/array/sizes.h"
#include "muster/kernels/array/strided_copy.h"
#include "muster/kernels/array/with_attr.h"

namespace muster::internal {
namespace {

// Joins all inputs but the one that gives the axis, which is the first or the last.
absl::Status Concatenate(KernelContext& context, int axis_input) {
  const int first = axis_input == 0 ? 1 : 0;
  const int last = first + context.num_inputs() - 1;
  if (first == last) return InvalidArgument("there is nothing to concatenate");
  const Tensor& head = context.input(first);
  MUSTER_ASSIGN_OR_RETURN(const int64_t dim, ReadInteger(context.input(axis_input), "axis"));
  MUSTER_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(dim, head.rank()));

  Shape shape = head.shape();
  int64_t total = 0;
  for (int i = first; i < last; ++i) {
    const Tensor& part = context.input(i);
    MUSTER_RETURN_IF_ERROR(ExpectSameDType(head, part));
    if (part.rank() == head.rank()) shape[axis] = part.dim(axis);
    if (part.shape() != shape) {
      return InvalidArgument("cannot concatenate the shapes ", head.shape(), " and ", part.shape(),
                             " along axis ", dim);
    }
    MUSTER_ASSIGN_OR_RETURN(total, AddSizes(total, shape[axis]));
  }
  shape[axis] = total;

  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(head.dtype(), std::move(shape)));
  int64_t position = 0;
  for (int i = first; i < last; ++i) {
    const Tensor& part = context.input(i);
    CopyAlongAxis(axis, part, 0, part.dim(axis), out, position);
    position += part.dim(axis);
  }
  return SetResult(context, std::move(out));
}

absl::Status Pack(KernelContext& context, int64_t dim) {
  const int count = context.num_inputs();
  if (count == 0) return InvalidArgument("there is nothing to stack");
  const Tensor& head = context.input(0);
  MUSTER_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(dim, head.rank() + 1));
  Shape shape = head.shape();
  shape.insert(shape.begin() + axis, count);
  if (count == 1) return SetResult(context, context.TakeInput(0).Reshaped(std::move(shape)));

  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(head.dtype(), std::move(shape)));
  const int64_t inner = CountFrom(head.shape(), axis);
  const Shape box = {CountOf(head.shape(), 0, axis), inner};
  const Layout from = DenseLayout(box);
  for (int i = 0; i < count; ++i) {
    const Tensor& part = context.input(i);
    MUSTER_RETURN_IF_ERROR(ExpectSameDType(head, part));
    MUSTER_RETURN_IF_ERROR(ExpectSameShape(head, part));
    CopyBox(box, part, from, out, {i * inner, {count * inner, 1}});
  }
  return SetResult(context, std::move(out));
}

// Output i takes the next `sizes[i]` positions along the axis, which it may drop if that is one.
absl::Status Cut(KernelContext& context, const Tensor& value, int axis, const Integers& sizes,
                 bool drop_axis) {
  Layout layout = DenseLayout(value.shape());
  Shape box = value.shape();
  for (int i = 0; i < context.num_outputs(); ++i) {
    box[axis] = sizes[i];
    if (context.wants_output(i)) {
      Shape shape = box;
      if (drop_axis) shape.erase(shape.begin() + axis);
      MUSTER_ASSIGN_OR_RETURN(Tensor part, ReadBox(box, value, layout, std::move(shape)));
      context.SetOutput(i, std::move(part));
    }
    layout.offset += sizes[i] * layout.strides[axis];
  }
  return absl::OkStatus();
}

absl::Status Unpack(KernelContext& context, int64_t dim) {
  const Tensor& value = context.input(0);
  MUSTER_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(dim, value.rank()));
  if (value.dim(axis) != context.num_outputs()) {
    return InvalidArgument("cannot unstack axis ", dim, " of the shape ", value.shape(), " into ",
                           context.num_outputs(), " tensors");
  }
  return Cut(context, value, axis, Integers(context.num_outputs(), 1), /*drop_axis=*/true);
}

absl::Status Split(KernelContext& context) {
  const Tensor& value = context.input(1);
  MUSTER_ASSIGN_OR_RETURN(const int32_t dim, ReadScalar<int32_t>(context.input(0), "split_dim"));
  MUSTER_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(dim, value.rank()));
  const int parts = context.num_outputs();
  if (parts == 0 || value.dim(axis) % parts != 0) {
    return InvalidArgument("cannot split axis ", dim, " of the shape ", value.shape(), " into ",
                           parts, " equal parts");
  }
  return Cut(context, value, axis, Integers(parts, value.dim(axis) / parts), /*drop_axis=*/false);
}

absl::Status SplitV(KernelContext& context) {
  const Tensor& value = context.input(0);
  MUSTER_ASSIGN_OR_RETURN(Integers sizes,
                          ReadPerAxis(context.input(1), context.num_outputs(), "size_splits"));
  MUSTER_ASSIGN_OR_RETURN(const int64_t dim, ReadInteger(context.input(2), "split_dim"));
  MUSTER_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(dim, value.rank()));
  auto* const unknown = std::ranges::find(sizes, -1);
  int64_t rest = value.dim(axis);
  for (const int64_t& size : sizes) {
    if (&size != unknown) rest = size < 0 || rest < 0 ? -1 : rest - size;
  }
  if (unknown == sizes.end() ? rest != 0 : rest < 0) {
    return InvalidArgument("cannot split axis ", dim, " of the shape ", value.shape(),
                           " into the sizes ", ListToString(sizes));
  }
  if (unknown != sizes.end()) *unknown = rest;
  return Cut(context, value, axis, sizes, /*drop_axis=*/false);
}

}  // namespace

void AddJoinOps(OpTable& ops) {
  ops.Add("Concat", "concat_dim, values*N -> output",
          [](KernelContext& context) { return Concatenate(context, 0); }, {.shape_inputs = {0}});
  ops.Add("ConcatV2", "values*, axis -> output",
          [](KernelContext& context) { return Concatenate(context, context.num_inputs() - 1); },
          {.shape_inputs = {-1}});
  ops.Add("Pack", "values* -> output", WithAttr(Pack, "axis", 0));
  ops.Add("Unpack", "value -> output*num", WithAttr(Unpack, "axis", 0));
  ops.Add("Split", "split_dim, value -> output*num_split", Split, {.shape_inputs = {0}});
  ops.Add("SplitV", "value, size_splits, split_dim -> output*num_split", SplitV,
          {.shape_inputs = {1, 2}});
}

}  // namespace muster::internal
