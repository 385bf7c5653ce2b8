// The gradients of reductions, and of ops that move elements.
#include <numeric>

#include "muster/builder/array.h"
#include "muster/builder/internal/gradient_rules.h"
#include "muster/builder/internal/operands.h"
#include "muster/builder/internal/shapes.h"
#include "muster/builder/math.h"

namespace muster::internal {
namespace {

using B = const Backward&;

// The elements of a constant int32 input.
std::vector<int> NumbersIn(const Expr& constant) {
  const std::span<const int32_t> numbers = ConstantValue(constant)->values<int32_t>();
  return {numbers.begin(), numbers.end()};
}

// Makes a result of the reduction broadcast against its input.
Expr WithReducedAxes(B b, Expr reduced) {
  if (b.attr<bool>("keep_dims") || RankOf(reduced) == 0) return reduced;
  for (const int axis : NumbersIn(b.inputs[1])) reduced = ExpandDims(reduced, axis);
  return reduced;
}

Expr Spread(B b, const Expr& gradient) {
  return EmitBroadcast(WithReducedAxes(b, gradient), ShapeOf(b.x()), b.x().shape());
}

Expr OfMean(B b) {
  Expr count = 1;
  for (const int axis : NumbersIn(b.inputs[1]))
    count = MultiplySizes(count, SizeAlong(b.x(), axis));
  return Spread(b, b.gradient / Cast(count, b.x().dtype()));
}

// Equal extremes share the gradient.
Expr OfExtreme(B b) {
  const Expr chosen = Cast(Equal(b.x(), WithReducedAxes(b, b.y())), b.x().dtype());
  const Expr ties = Sum(chosen, NumbersIn(b.inputs[1]), /*keep_axes=*/true);
  return chosen * (WithReducedAxes(b, b.gradient) / ties);
}

// One element of an int32 input, counted in row-major order. A constant gives a constant.
Expr NumberAt(const Expr& numbers, int index) {
  if (const Tensor* const known = ConstantValue(numbers)) return known->values<int32_t>()[index];
  return Gather(Reshape(numbers, {-1}), index);
}

Expr OfReshape(B b) { return EmitReshape(b.gradient, ShapeOf(b.x()), b.x().shape()); }

std::vector<int> Inverse(const std::vector<int>& order) {
  std::vector<int> inverse(order.size());
  for (int i = 0; i < std::ssize(order); ++i) inverse[order[i]] = i;
  return inverse;
}

Expr OfConcatenation(B b) {
  const int axis = NumbersIn(b.inputs.back())[0];
  std::vector<Expr> begin(RankOf(b.x()), Expr(0));
  for (size_t i = 0; i < b.index; ++i) {
    begin[axis] = AddSizes(begin[axis], SizeAlong(b.inputs[i], axis));
  }
  std::vector<Expr> sizes(RankOf(b.x()), Expr(-1));
  sizes[axis] = SizeAlong(b.x(), axis);
  return EmitSlice(b.gradient, PackSizes(begin), PackSizes(sizes), b.x().shape());
}

Expr OfSlice(B b) {
  std::vector<Expr> widths;
  for (int axis = 0; axis < RankOf(b.x()); ++axis) {
    const Expr begin = NumberAt(b.inputs[1], axis);
    const Expr end = AddSizes(begin, SizeAlong(b.gradient, axis));
    widths.insert(widths.end(), {begin, SubtractSizes(SizeAlong(b.x(), axis), end)});
  }
  return EmitPad(b.gradient, widths, b.x().shape());
}

Expr OfPad(B b) {
  std::vector<Expr> begin;
  for (int axis = 0; axis < RankOf(b.x()); ++axis) begin.push_back(NumberAt(b.inputs[1], 2 * axis));
  return EmitSlice(b.gradient, PackSizes(begin), ShapeOf(b.x()), b.x().shape());
}

// The order of `rank` axes that brings the `count` from `first` on to the front.
std::vector<int> ToFront(int rank, int first, int count) {
  std::vector<int> order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin(), order.begin() + first, order.begin() + first + count);
  return order;
}

Expr OfGather(B b) {
  const Expr& indices = b.inputs[1];
  const int axis = NumbersIn(b.inputs[2])[0];
  const std::vector<int> order = ToFront(RankOf(b.x()), axis, 1);
  const Expr rows = Transpose(b.gradient, ToFront(RankOf(b.gradient), axis, RankOf(indices)));
  const Expr sums =
      Emit("UnsortedSegmentSum", {rows, indices, SizeAlong(b.x(), axis)},
           {{"T", b.x().dtype()}, {"Tindices", indices.dtype()}, {"Tnumsegments", DType::kInt32}},
           Transpose(b.x(), order).type());
  return Transpose(sums, Inverse(order));
}

Expr OfTile(B b) {
  const std::vector<int> times = NumbersIn(b.inputs[1]);
  std::vector<Expr> sizes;
  Shape split;
  std::vector<int> copies;
  for (int axis = 0; axis < RankOf(b.x()); ++axis) {
    sizes.insert(sizes.end(), {times[axis], SizeAlong(b.x(), axis)});
    split.insert(split.end(), {times[axis], SizeAt(b.x(), axis)});
    copies.push_back(2 * axis);
  }
  return Sum(EmitReshape(b.gradient, PackSizes(sizes), split), copies);
}

}  // namespace

GradientRules ArrayGradients() {
  return {
      {"Sum", [](B b) { return Spread(b, b.gradient); }},
      {"Mean", OfMean},
      {"Min", OfExtreme},
      {"Max", OfExtreme},
      {"EnsureShape", [](B b) { return b.gradient; }},
      {"Reshape", OfReshape},
      {"ExpandDims", [](B b) { return Squeeze(b.gradient, NumbersIn(b.inputs[1])[0]); }},
      {"Squeeze", OfReshape},
      {"BroadcastTo", [](B b) { return Unbroadcast(b.gradient, b.x(), b.y().shape()); }},
      {"Transpose", [](B b) { return Transpose(b.gradient, Inverse(NumbersIn(b.inputs[1]))); }},
      {"ConcatV2", OfConcatenation},
      {"Pack",
       [](B b) {
         return Gather(b.gradient, static_cast<int>(b.index),
                       static_cast<int>(b.attr<int64_t>("axis")));
       }},
      {"Slice", OfSlice},
      {"Pad", OfPad},
      {"GatherV2", OfGather},
      {"Tile", OfTile},
  };
}

}  // namespace muster::internal
