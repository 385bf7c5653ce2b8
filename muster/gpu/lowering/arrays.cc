// Ops that make, reshape, cut and join tensors, at positions that do not depend on data.
#include <algorithm>
#include <numeric>

#include "muster/gpu/lowering/rules.h"

namespace muster::gpu::lowering {
namespace {

// The positions that a StridedSlice picks along one axis.
struct Interval {
  int64_t first = 0;
  int64_t count = 1;
  int64_t step = 1;
};

// Python's begin:end:step. An end that is left out is as far as can be.
Interval PythonSlice(std::optional<int64_t> begin, std::optional<int64_t> end, int64_t step,
                     int64_t size) {
  const int64_t least = step > 0 ? 0 : -1;
  const int64_t most = least + size;
  const auto clamp = [&](int64_t index) {
    return std::clamp(index < 0 ? index + size : index, least, most);
  };
  const int64_t first = begin ? clamp(*begin) : (step > 0 ? least : most);
  const int64_t distance = (end ? clamp(*end) : (step > 0 ? most : least)) - first;
  if (distance == 0 || (distance > 0) != (step > 0)) return {.count = 0};
  const int64_t count = (distance + (step > 0 ? -1 : 1)) / step + 1;
  return {first, count, count > 1 ? step : 1};
}

struct Selection {
  std::vector<Interval> intervals;  // One for each axis of the tensor.
  Shape shape;                      // With the new axes, and without those of single indices.
};

// The op's inputs 1 to 3 are begin, end and strides.
Selection ReadSelection(const Call& c, const Shape& shape) {
  const std::vector<int64_t> begin = c.Integers(1);
  const std::vector<int64_t> end = c.Integers(2);
  const std::vector<int64_t> steps = c.Integers(3);
  const auto has = [&](std::string_view mask, size_t i) {
    return ((c.Get<int64_t>(mask) >> i) & 1) != 0;
  };
  int indexed = 0;
  for (size_t i = 0; i < steps.size(); ++i) {
    if (!has("ellipsis_mask", i) && !has("new_axis_mask", i)) ++indexed;
  }
  Selection selection;
  const auto next_size = [&] { return shape[selection.intervals.size()]; };
  const auto keep = [&](Interval interval) {
    selection.intervals.push_back(interval);
    selection.shape.push_back(interval.count);
  };
  for (size_t i = 0; i < steps.size(); ++i) {
    if (has("ellipsis_mask", i)) {
      for (int axis = indexed; axis < shape.rank(); ++axis) keep({.count = next_size()});
    } else if (has("new_axis_mask", i)) {
      selection.shape.push_back(1);
    } else if (has("shrink_axis_mask", i)) {
      selection.intervals.push_back({.first = begin[i] < 0 ? begin[i] + next_size() : begin[i]});
    } else {
      keep(PythonSlice(has("begin_mask", i) ? std::nullopt : std::optional(begin[i]),
                       has("end_mask", i) ? std::nullopt : std::optional(end[i]), steps[i],
                       next_size()));
    }
  }
  while (selection.intervals.size() < shape.size()) keep({.count = next_size()});
  return selection;
}

Shape CountsOf(const std::vector<Interval>& intervals) {
  Shape counts;
  for (const Interval& interval : intervals) counts.push_back(interval.count);
  return counts;
}

Value Pick(Value x, const std::vector<Interval>& intervals) {
  std::vector<AxisMap> maps = IdentityMaps(x.rank());
  for (int axis = 0; axis < x.rank(); ++axis) {
    maps[axis].offset = intervals[axis].first;
    maps[axis].steps[axis] = intervals[axis].step;
  }
  return View(x, CountsOf(intervals), maps);
}

// The inverse of Pick, with zeros at the positions that were not picked.
Value PutBack(Value picked, const std::vector<Interval>& intervals, const Shape& shape) {
  std::vector<AxisMap> maps = IdentityMaps(shape.rank());
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const int64_t direction = intervals[axis].step > 0 ? 1 : -1;
    maps[axis].offset = -direction * intervals[axis].first;
    maps[axis].steps[axis] = direction;
    maps[axis].divisor = direction * intervals[axis].step;
  }
  return View(Reshape(picked, CountsOf(intervals)), shape, maps);
}

Value AssignSlice(const Call& c) {
  const Selection selection = ReadSelection(c, c.shape());
  const std::vector<Interval>& intervals = selection.intervals;
  const Shape counts = CountsOf(intervals);
  if (counts.ElementCount() == 0) return c[0];
  // As in NumPy, the value is broadcast, and may have further leading axes of size 1.
  Shape given = c[4].shape();
  while (given.rank() > selection.shape.rank()) given.erase(given.begin());
  const Value update = Broadcast(Reshape(c[4], given), selection.shape);
  const Value inside = PutBack(Filled(c.program(), DType::kBool, counts, 1), intervals, c.shape());
  return Select(inside, PutBack(update, intervals, c.shape()), c[0]);
}

// A view whose position along each axis is that of the result, plus an offset.
Value Shifted(Value x, const Shape& shape, const std::vector<int64_t>& offsets, Operand fill = 0) {
  std::vector<AxisMap> maps = IdentityMaps(x.rank());
  for (int axis = 0; axis < x.rank(); ++axis) maps[axis].offset = offsets[axis];
  return View(x, shape, maps, fill);
}

Value Pad(const Call& c) {
  const std::vector<int64_t> paddings = c.Integers(1);
  std::vector<int64_t> offsets;
  for (size_t i = 0; i < paddings.size(); i += 2) offsets.push_back(-paddings[i]);
  return c.num_inputs() > 2 ? Shifted(c[0], c.shape(), offsets, c[2])
                            : Shifted(c[0], c.shape(), offsets);
}

Value Permute(const Call& c) {
  Axes order;
  for (const int64_t axis : c.Integers(1)) order.push_back(c[0].Axis(axis));
  return Transpose(c[0], order);
}

Value Reverse(const Call& c) {
  const Value x = c[0];
  if (x.rank() == 0) return x;
  std::vector<Interval> intervals;
  for (const int64_t size : x.shape()) intervals.push_back({.count = size});
  for (const int64_t axis : c.Integers(1))
    intervals[x.Axis(axis)] = {x.dim(axis) - 1, x.dim(axis), -1};
  return Pick(x, intervals);
}

Value Tile(const Call& c) {
  Shape single;
  Shape repeated;
  for (int axis = 0; axis < c[0].rank(); ++axis) {
    const int64_t size = c[0].dim(axis);
    single.insert(single.end(), {1, size});
    repeated.insert(repeated.end(), {c.shape()[axis] / size, size});
  }
  return Broadcast(Reshape(c[0], single), repeated);
}

Value Roll(const Call& c) {
  const std::vector<int64_t> shifts = c.Integers(1);
  const std::vector<int64_t> axes = c.Integers(2);
  Value x = c[0];
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t size = x.dim(axes[i]);
    const int64_t shift = (shifts[i] % size + size) % size;
    if (shift == 0) continue;
    x = Concatenate({Slice(x, axes[i], size - shift, shift), Slice(x, axes[i], 0, size - shift)},
                    axes[i]);
  }
  return x;
}

Value Pack(const Call& c) {
  const auto axis = c.Get<int64_t>("axis");
  Values parts = c.Inputs(0, c.num_inputs());
  for (Value& part : parts) part = Expand(part, axis);
  return Concatenate(parts, axis);
}

// The outputs are consecutive parts of `x` along the axis.
Values Cut(const Call& c, Value x, int64_t axis) {
  Values parts;
  int64_t first = 0;
  for (const internal::TensorSpec& output : c.node().outputs) {
    const int64_t count = output.shape.rank() < x.rank() ? 1 : output.shape[x.Axis(axis)];
    parts.push_back(Slice(x, axis, first, count));
    first += count;
  }
  return parts;
}

Value Range(const Call& c) {
  return Reshape(c[0], {}) + Positions(c.Filled(0), 0, c.dtype()) * Reshape(c[2], {});
}

Value BandPart(const Call& c) {
  const Value below = Positions(c[0], -2, c[1].dtype()) - Positions(c[0], -1, c[1].dtype());
  c.Check((c[1] <= c[0].dim(-2)) & (c[2] <= c[0].dim(-1)), "the band is wider than the matrix");
  return Select(((c[1] < 0) | (below <= c[1])) & ((c[2] < 0) | (-below <= c[2])), c[0], 0);
}

// For the rarer ops that only move elements, and put zeros between them. The op's own kernel moves
// the elements' numbers, and so says where each comes from. `kData` are the inputs that are moved.
template <int... kData>
Value Rearrange(const Call& c) {
  std::vector<Tensor> inputs;
  Values sources;
  int64_t next = 1;
  for (int i = 0; i < c.num_inputs(); ++i) {
    if (((i != kData) && ...)) {
      inputs.push_back(c.ConstantInput(i));
      continue;
    }
    std::vector<int64_t> numbers(c[i].size());
    std::iota(numbers.begin(), numbers.end(), next);
    next += c[i].size();
    inputs.push_back(*Tensor::Vector<int64_t>(numbers).Reshaped(c[i].shape()));
    sources.push_back(Reshape(c[i], {c[i].size()}));
  }
  return TakeAlong(Concatenate(sources, 0), Constant(c.program(), c.RunOnCpu(inputs)) - 1, 0);
}

}  // namespace

Rules ArrayRules() {
  return {
      {"Reshape ExpandDims Squeeze EnsureShape DeepCopy GuaranteeConst", [](Value x) { return x; }},
      {"ZerosLike Empty", [](const Call& c) { return c.Filled(0); }},
      {"OnesLike", [](const Call& c) { return c.Filled(1); }},
      {"Fill", [](const Call& c) { return Broadcast(Reshape(c[1], {}), c.shape()); }},
      {"BroadcastTo", [](const Call& c) { return Broadcast(c[0], c.shape()); }},
      {"Range", Range},
      {"Tile", Tile},
      {"Transpose ConjugateTranspose", Permute},
      {"ReverseV2", Reverse},
      {"Roll", Roll},
      {"Pad PadV2", Pad},
      {"Slice", [](const Call& c) { return Shifted(c[0], c.shape(), c.Integers(1)); }},
      {"StridedSlice",
       [](const Call& c) { return Pick(c[0], ReadSelection(c, c[0].shape()).intervals); }},
      {"StridedSliceGrad",
       [](const Call& c) {
         return PutBack(c[4], ReadSelection(c, c.shape()).intervals, c.shape());
       }},
      {"TensorStridedSliceUpdate ResourceStridedSliceAssign", AssignSlice},
      {"Concat",
       [](const Call& c) { return Concatenate(c.Inputs(1, c.num_inputs()), c.Integers(0)[0]); }},
      {"ConcatV2",
       [](const Call& c) {
         return Concatenate(c.Inputs(0, c.num_inputs() - 1), c.Integers(-1)[0]);
       }},
      {"Pack", Pack},
      {"Unpack", [](const Call& c) { return Cut(c, c[0], c.Get<int64_t>("axis")); }},
      {"Split", [](const Call& c) { return Cut(c, c[1], c.Integers(0)[0]); }},
      {"SplitV", [](const Call& c) { return Cut(c, c[0], c.Integers(2)[0]); }},
      {"MatrixBandPart", BandPart},
      {"MirrorPad SpaceToBatchND BatchToSpaceND SpaceToDepth DepthToSpace Diag DiagPart "
       "ExtractImagePatches ResizeNearestNeighbor",
       Rearrange<0>},
      {"MatrixDiagV3", Rearrange<0, 4>},
      {"MatrixDiagPartV3", Rearrange<0, 2>},
      {"MatrixSetDiagV3", Rearrange<0, 1>},
  };
}

}  // namespace muster::gpu::lowering
