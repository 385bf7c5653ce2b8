#include "muster/kernels/array/strided_slice.h"

#include <algorithm>
#include <bit>

#include "muster/kernels/array/array_ops.h"
#include "muster/kernels/array/sizes.h"
#include "muster/kernels/array/strided_copy.h"

namespace muster::internal {
namespace {

// The elements that a slice picks from a dense tensor.
struct Selection {
  void AddAxis(int64_t size, int64_t stride) {
    shape.push_back(size);
    layout.strides.push_back(stride);
  }

  Shape shape;
  Layout layout;
};

// One entry of a slice, as in begin:end:step. An end that is left out is as far as can be.
struct Interval {
  int64_t begin;
  int64_t end;
  int64_t step;
};

void SelectInterval(const Interval& interval, int64_t size, int64_t stride, Selection& selection) {
  const bool forwards = interval.step > 0;
  const auto clamp = [&](int64_t index) {
    return std::clamp<int64_t>(index < 0 ? index + size : index, forwards ? 0 : -1,
                               forwards ? size : size - 1);
  };
  const int64_t first = clamp(interval.begin);
  const int64_t distance = clamp(interval.end) - first;
  const bool empty = distance == 0 || (distance > 0) != forwards;
  const int64_t count = empty ? 0 : (distance + (forwards ? -1 : 1)) / interval.step + 1;
  if (!empty) selection.layout.offset += first * stride;
  selection.AddAxis(count, count > 1 ? interval.step * stride : 0);
}

absl::Status SelectIndex(const Interval& interval, int64_t size, int64_t stride,
                         Selection& selection) {
  if (interval.step < 0) return InvalidArgument("a single index cannot have a negative stride");
  if (interval.begin < -size || interval.begin >= size) {
    return InvalidArgument("index ", interval.begin, " is out of range for an axis of size ", size);
  }
  selection.layout.offset += (interval.begin < 0 ? interval.begin + size : interval.begin) * stride;
  return absl::OkStatus();
}

absl::StatusOr<Selection> Select(const Shape& shape, const SliceSpec& spec) {
  constexpr int kMostEntries = 31;
  if (spec.strides.size() > kMostEntries) {
    return InvalidArgument("a slice has ", spec.strides.size(), " entries; the limit is 31");
  }
  const auto entries = static_cast<int>(spec.strides.size());
  MUSTER_ASSIGN_OR_RETURN(const Integers begin, ReadPerAxis(spec.begin, entries, "begin"));
  MUSTER_ASSIGN_OR_RETURN(const Integers end, ReadPerAxis(spec.end, entries, "end"));
  MUSTER_ASSIGN_OR_RETURN(const Integers steps, ReadPerAxis(spec.strides, entries, "strides"));
  const SliceMasks& masks = spec.masks;
  if (std::popcount(masks.ellipsis) > 1) return InvalidArgument("a slice has several ellipses");
  const int indexed = std::popcount(~(masks.ellipsis | masks.new_axis) & ((1U << entries) - 1));
  if (indexed > shape.rank()) {
    return InvalidArgument(indexed, " indices are too many for the shape ", shape);
  }

  const Integers strides = DenseLayout(shape).strides;
  Selection selection;
  int axis = 0;
  const auto keep_axes = [&](int count) {
    for (; count > 0; --count, ++axis) selection.AddAxis(shape[axis], strides[axis]);
  };
  for (int i = 0; i < entries; ++i) {
    const auto has = [i](uint32_t mask) { return ((mask >> i) & 1) != 0; };
    Interval interval{begin[i], end[i], steps[i]};
    if (has(masks.ellipsis)) {
      keep_axes(shape.rank() - indexed);
    } else if (has(masks.new_axis)) {
      selection.AddAxis(1, 0);
    } else if (interval.step == 0) {
      return InvalidArgument("strides[", i, "] is zero");
    } else if (has(masks.shrink_axis)) {
      MUSTER_RETURN_IF_ERROR(SelectIndex(interval, shape[axis], strides[axis], selection));
      ++axis;
    } else {
      if (has(masks.begin)) interval.begin = interval.step > 0 ? INT64_MIN : INT64_MAX;
      if (has(masks.end)) interval.end = interval.step > 0 ? INT64_MAX : INT64_MIN;
      SelectInterval(interval, shape[axis], strides[axis], selection);
      ++axis;
    }
  }
  keep_axes(shape.rank() - axis);
  return selection;
}

absl::Status Slice(KernelContext& context) {
  const Tensor& input = context.input(0);
  MUSTER_ASSIGN_OR_RETURN(const Integers begin,
                          ReadPerAxis(context.input(1), input.rank(), "begin"));
  MUSTER_ASSIGN_OR_RETURN(const Integers size, ReadPerAxis(context.input(2), input.rank(), "size"));
  Shape shape(size);
  Layout layout = DenseLayout(input.shape());
  for (int axis = 0; axis < input.rank(); ++axis) {
    const bool starts_inside = begin[axis] >= 0 && begin[axis] <= input.dim(axis);
    if (!starts_inside || size[axis] < -1 || size[axis] > input.dim(axis) - begin[axis]) {
      return InvalidArgument("the slice at ", ListToString(begin), " of size ", ListToString(size),
                             " does not lie within the shape ", input.shape());
    }
    if (size[axis] == -1) shape[axis] = input.dim(axis) - begin[axis];
    if (shape[axis] > 0) layout.offset += begin[axis] * layout.strides[axis];
  }
  return SetResult(context, ReadBox(shape, input, layout, shape));
}

absl::Status ReadSlice(KernelContext& context, const SliceMasks& masks) {
  return SetResult(context, StridedSlice(context.input(0), {masks, context, 1}));
}

absl::Status SliceGradient(KernelContext& context, const SliceMasks& masks) {
  MUSTER_ASSIGN_OR_RETURN(const Shape shape, ReadShape(context.input(0), "shape"));
  MUSTER_ASSIGN_OR_RETURN(const Selection slice, Select(shape, {masks, context, 1}));
  const Tensor& dy = context.input(4);
  if (dy.shape() != slice.shape) {
    return InvalidArgument("dy has shape ", dy.shape(), ", but the slice has shape ", slice.shape);
  }
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Zeros(dy.dtype(), shape));
  CopyBox(slice.shape, dy, DenseLayout(dy.shape()), out, slice.layout);
  return SetResult(context, std::move(out));
}

absl::Status UpdateSlice(KernelContext& context, const SliceMasks& masks) {
  Tensor target = context.TakeInput(0);
  MUSTER_RETURN_IF_ERROR(AssignStridedSlice(target, {masks, context, 1}, context.input(4)));
  return SetResult(context, std::move(target));
}

KernelFactory WithMasks(absl::Status (*run)(KernelContext&, const SliceMasks&)) {
  return [run](NodeInfo& node) -> absl::StatusOr<Kernel> {
    return [run, masks = SliceMasks::Read(node)](KernelContext& c) { return run(c, masks); };
  };
}

}  // namespace

SliceMasks SliceMasks::Read(NodeInfo& node) {
  const auto mask = [&](std::string_view name) {
    return static_cast<uint32_t>(node.Get<int64_t>(name, 0));
  };
  return {mask("begin_mask"), mask("end_mask"), mask("ellipsis_mask"), mask("new_axis_mask"),
          mask("shrink_axis_mask")};
}

absl::StatusOr<Tensor> StridedSlice(const Tensor& input, const SliceSpec& spec) {
  MUSTER_ASSIGN_OR_RETURN(const Selection slice, Select(input.shape(), spec));
  return ReadBox(slice.shape, input, slice.layout, slice.shape);
}

absl::Status AssignStridedSlice(Tensor& target, const SliceSpec& spec, const Tensor& value) {
  MUSTER_RETURN_IF_ERROR(ExpectSameDType(target, value));
  if (ElementSize(value.dtype()) == 0) return InvalidArgument("cannot slice a ", value.dtype());
  MUSTER_ASSIGN_OR_RETURN(const Selection slice, Select(target.shape(), spec));
  if (slice.shape.ElementCount() == 0) return absl::OkStatus();
  // As in NumPy, the value may have extra leading axes of size 1.
  int extra = 0;
  while (value.rank() - extra > slice.shape.rank() && value.dim(extra) == 1) ++extra;
  MUSTER_ASSIGN_OR_RETURN(const Layout from,
                          StretchedLayout(value.shape().AxesFrom(extra), slice.shape));
  target.MakeUnique();
  CopyBox(slice.shape, value, from, target, slice.layout);
  return absl::OkStatus();
}

void AddSliceOps(OpTable& ops) {
  ops.Add("Slice", "input, begin, size -> output", Slice, {.shape_inputs = {1, 2}});
  ops.Add("StridedSlice", "input, begin, end, strides -> output", WithMasks(ReadSlice),
          {.shape_inputs = {1, 2, 3}});
  ops.Add("StridedSliceGrad", "shape, begin, end, strides, dy -> output", WithMasks(SliceGradient),
          {.shape_inputs = {0}});
  ops.Add("TensorStridedSliceUpdate", "input, begin, end, strides, value -> output",
          WithMasks(UpdateSlice));
}

}  // namespace muster::internal
