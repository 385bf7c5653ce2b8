// The primitives that choose and move elements.
#include <algorithm>
#include <numeric>

#include "muster/base/status.h"
#include "muster/gpu/primitives/functions.h"
#include "muster/gpu/primitives/program.h"
#include "muster/gpu/primitives/shapes.h"

namespace muster::gpu {
namespace {

// Reads along one axis of a result of this rank.
AxisMap Along(int axis, int rank, int64_t offset = 0, int64_t step = 1) {
  AxisMap map{offset, std::vector<int64_t>(rank)};
  map.steps[axis] = step;
  return map;
}

bool IsIdentity(const std::vector<AxisMap>& maps, const Shape& shape) {
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const AxisMap& map = maps[axis];
    const AxisMap identity = Along(axis, shape.rank(), 0, shape[axis] == 1 ? 0 : 1);
    if (map.offset != 0 || map.divisor != 1 || map.steps != identity.steps) return false;
  }
  return true;
}

}  // namespace

std::pair<int64_t, int64_t> RangeOf(const AxisMap& map, const Shape& result) {
  int64_t least = map.offset;
  int64_t greatest = map.offset;
  for (int axis = 0; axis < result.rank(); ++axis) {
    (map.steps[axis] < 0 ? least : greatest) += map.steps[axis] * (result[axis] - 1);
  }
  return {least, greatest};
}

NodeId Program::Reshape(NodeId x, Shape to) {
  if (to.ElementCount() != node(x).size()) {
    return Fail(InvalidArgument("cannot reshape ", shape(x), " to ", to));
  }
  if (node(x).primitive == Primitive::kReshape) x = node(x).operands[0];
  return node(x).shape == to ? x : Add({Primitive::kReshape, dtype(x), std::move(to), {x}});
}

NodeId Program::View(NodeId x, Shape to, std::vector<AxisMap> maps, std::optional<NodeId> fill) {
  const auto fits = [&](const AxisMap& map) {
    return map.steps.size() == to.size() && map.divisor > 0;
  };
  if (maps.size() != node(x).shape.size() || !std::ranges::all_of(maps, fits)) {
    return Fail(InvalidArgument("the maps of a view do not lead from ", to, " to ", shape(x)));
  }
  const NodeId filler = fill ? Reshape(*fill, {}) : Scalar(dtype(x), 0);
  if (dtype(filler) != dtype(x)) {
    return Fail(InvalidArgument("cannot fill a view of ", dtype(x), " with ", dtype(filler)));
  }
  if (node(x).size() == 0) return Broadcast(filler, std::move(to));

  // A step along an axis of one element is never taken, and would keep equal views apart.
  for (AxisMap& map : maps) {
    for (int axis = 0; axis < to.rank(); ++axis) {
      if (to[axis] == 1) map.steps[axis] = 0;
    }
  }
  if (to == node(x).shape && IsIdentity(maps, to)) return x;
  return Add({.primitive = Primitive::kView,
              .dtype = dtype(x),
              .shape = std::move(to),
              .operands = {x, filler},
              .maps = std::move(maps)});
}

NodeId Program::Broadcast(NodeId x, Shape to) {
  const Shape from = shape(x);
  if (from == to) return x;
  if (BroadcastShapes(from, to) != to) {
    return Fail(InvalidArgument("cannot broadcast ", from, " to ", to));
  }
  if (to.ElementCount() == node(x).size()) return Reshape(x, std::move(to));
  std::vector<AxisMap> maps;
  for (int axis = 0; axis < from.rank(); ++axis) {
    maps.push_back(Along(axis + to.rank() - from.rank(), to.rank(), 0, from[axis] == 1 ? 0 : 1));
  }
  return View(x, std::move(to), std::move(maps));
}

NodeId Program::Transpose(NodeId x, const std::vector<int>& order) {
  const Shape from = shape(x);
  std::vector<int> axes(from.size());
  std::iota(axes.begin(), axes.end(), 0);
  if (!std::ranges::is_permutation(order, axes)) {
    return Fail(InvalidArgument("[", Join(order, ","), "] is no order of the axes of ", from));
  }
  Shape to;
  std::vector<AxisMap> maps(from.size());
  for (const int axis : axes) {
    to.push_back(from[order[axis]]);
    maps[order[axis]] = Along(axis, from.rank());
  }
  return View(x, std::move(to), std::move(maps));
}

NodeId Program::Slice(NodeId x, const std::vector<int64_t>& starts, Shape to,
                      const std::vector<int64_t>& steps) {
  if (starts.size() != to.size() || (!steps.empty() && steps.size() != to.size())) {
    return Fail(
        InvalidArgument("a slice of shape ", to, " needs a start and a step for each axis"));
  }
  std::vector<AxisMap> maps;
  for (int axis = 0; axis < to.rank(); ++axis) {
    maps.push_back(Along(axis, to.rank(), starts[axis], steps.empty() ? 1 : steps[axis]));
  }
  return View(x, std::move(to), std::move(maps));
}

NodeId Program::Pad(NodeId x, const std::vector<int64_t>& before, Shape to,
                    std::optional<NodeId> fill) {
  if (before.size() != to.size()) {
    return Fail(InvalidArgument("padding to ", to, " needs a count for each axis"));
  }
  std::vector<AxisMap> maps;
  for (int axis = 0; axis < to.rank(); ++axis)
    maps.push_back(Along(axis, to.rank(), -before[axis]));
  return View(x, std::move(to), std::move(maps), fill);
}

// By halves, so that a kernel finds an element's part in a logarithmic number of tests.
NodeId Program::Concatenate(std::span<const NodeId> parts, int axis) {
  if (parts.empty() || axis < 0 || axis >= node(parts[0]).shape.rank()) {
    return Fail(InvalidArgument("a concatenation needs parts that have the axis ", axis));
  }
  if (parts.size() == 1) return parts[0];
  const NodeId first = Concatenate(parts.first(parts.size() / 2), axis);
  const NodeId second = Concatenate(parts.subspan(parts.size() / 2), axis);
  if (!status_.ok()) return first;

  Shape to = shape(first);
  const int64_t split = to[axis];
  to[axis] = node(second).shape[axis];
  if (to != node(second).shape) {
    return Fail(InvalidArgument("cannot join ", shape(first), " and ", shape(second)));
  }
  to[axis] += split;

  std::vector<int64_t> before(to.size());
  const NodeId head = Pad(first, before, to);
  before[axis] = split;
  const NodeId tail = Pad(second, before, to);
  const DType index = to[axis] < (int64_t{1} << 31) ? DType::kInt32 : DType::kInt64;
  const NodeId position = View(Iota(index, to[axis]), to, {Along(axis, to.rank())});
  const NodeId in_head = Apply(Function::kLess, {position, Scalar(index, split)});
  return Apply(Function::kSelect, {in_head, head, tail});
}

NodeId Program::Gather(NodeId x, NodeId indices, int axis) {
  Shape from = shape(x);
  Shape places = shape(indices);
  const auto mismatch = [&] {
    return Fail(InvalidArgument("cannot gather along axis ", axis, " of ", shape(x), " by ",
                                dtype(indices), shape(indices)));
  };
  if (!IsInteger(dtype(indices)) || from.rank() != places.rank() || axis < 0 ||
      axis >= from.rank()) {
    return mismatch();
  }
  const int64_t count = std::exchange(from[axis], places[axis]);
  const std::optional<Shape> to = BroadcastShapes(from, places);
  if (!to) return mismatch();
  if (count == 0) return Zeros(dtype(x), *to);
  from = *to;
  from[axis] = count;
  return Add({.primitive = Primitive::kGather,
              .dtype = dtype(x),
              .shape = *to,
              .operands = {Broadcast(x, from), Broadcast(indices, *to)},
              .axis = axis});
}

NodeId Program::Scatter(std::optional<Function> function, NodeId base, NodeId indices,
                        NodeId updates) {
  const Shape to = shape(base);
  const Shape places = shape(indices);
  if (to.rank() != 3 || places.rank() != 2 || places[0] != to[0] || !IsInteger(dtype(indices)) ||
      node(updates).shape != Shape{to[0], places[1], to[2]} || dtype(updates) != dtype(base)) {
    return Fail(InvalidArgument("cannot scatter ", dtype(updates), shape(updates), " into ",
                                dtype(base), to, " by ", dtype(indices), places));
  }
  if (function && (InfoOf(*function).arity != 2 || !InfoOf(*function).Takes(dtype(base)))) {
    return Fail(InvalidArgument("cannot scatter ", dtype(base), " by ", InfoOf(*function).name));
  }
  if (node(updates).size() == 0) return base;
  return Add({.primitive = Primitive::kScatter,
              .dtype = dtype(base),
              .shape = to,
              .operands = {base, indices, updates},
              .function = function});
}

}  // namespace muster::gpu
