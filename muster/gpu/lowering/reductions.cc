// Reductions, scans and ranks. A scan or a sort compares every pair along its axis, which takes one
// kernel and no memory, but time in proportion to the square of that axis.
#include "muster/gpu/lowering/rules.h"

namespace muster::gpu::lowering {
namespace {

using enum Function;

Axes ReducedAxes(const Call& c) {
  const std::vector<int64_t> axes = c.Integers(1);
  return {axes.begin(), axes.end()};
}

template <Function kFunction>
Value ReduceBy(const Call& c) {
  return Reduce(kFunction, c[0], ReducedAxes(c));
}

Value Average(const Call& c) {
  if (!IsInteger(c.dtype())) return Mean(c[0], ReducedAxes(c));
  const DType wide = IsSignedInteger(c.dtype()) ? DType::kInt64 : DType::kUInt64;
  return Cast(Mean(Cast(c[0], wide), ReducedAxes(c)), c.dtype());
}

Value EuclideanNorm(const Call& c) {
  const Value x = Cast(c[0], DType::kFloat64);
  return Cast(Sqrt(Sum(x * x, ReducedAxes(c))), c.dtype());
}

// Along a new last axis, the elements that a scan combines at each position, and then `identity`.
Value Prefixes(const Call& c, double identity) {
  const Value x = c[0];
  const int axis = x.Axis(c.Integers(1)[0]);
  const int64_t direction = c.Get<bool>("reverse") ? 1 : -1;
  std::vector<AxisMap> maps = IdentityMaps(x.rank() + 1);
  maps.pop_back();
  maps[axis].steps.back() = direction;
  maps[axis].offset = c.Get<bool>("exclusive") ? direction : 0;
  Shape shape = x.shape();
  shape.push_back(x.dim(axis));
  return View(x, shape, maps, identity);
}

Value CumulativeLogSumExp(const Call& c) {
  const Value terms = Prefixes(c, -kInfinity);
  const Value largest = Reduce(kMax, terms, {-1});
  return Select(IsFinite(largest), largest + Log(Sum(Exp(terms - largest), {-1})), largest);
}

// The first of equal values wins. NaN never does, unless there is nothing else, and nor does a
// value at the far end of the dtype's range.
template <bool kLargest>
Value ArgExtreme(const Call& c) {
  Value x = c[0];
  const int axis = x.Axis(c.Integers(1)[0]);
  if (IsFloating(x.dtype())) {
    const Value signed_x = kLargest ? x : -x;
    x = Select(signed_x > Lowest(x), signed_x, Lowest(x));
  } else if (!kLargest) {
    x = ~x;
  }
  const Value wins = Equal(x, Reduce(kMax, x, {axis}));
  return Cast(Reduce(kMin, Select(wins, Positions(x, axis), kInfinity), {axis}), c.dtype());
}

Value Count(Value holds, int axis) { return Sum(Cast(holds, DType::kInt32), {axis}); }

// An element's place is the number of those that come before it: the larger ones, with NaN above
// all, and the earlier of its equals. The result is sorted even if the op leaves its order open.
Values TopK(const Call& c) {
  const int64_t length = c[0].dim(-1);
  const int64_t rows = c[0].size() / length;
  const int64_t k = c.shape().back();
  const Value x = Reshape(c[0], {rows, length});
  const Value own = Expand(x, 2);
  const Value other = Expand(x, 1);
  const Value larger = (other > own) | (IsNan(other) & ~IsNan(own));
  const Value equal = Equal(other, own) | (IsNan(other) & IsNan(own));
  const Value places = Count(larger | (equal & (Positions(other, 2) < Positions(own, 1))), 2);
  const Value positions =
      Reshape(Scatter(std::nullopt, Filled(c.program(), DType::kInt32, {rows, k, 1}, 0),
                      Reshape(places, x.shape()), Broadcast(Positions(own, 1), own.shape())),
              {rows, k});
  return {Gather(x, positions, 1), Cast(positions, c.dtype(1))};
}

// Ties count in the target's favour. A row with a score that is not finite has no answer.
Value InTopK(const Call& c) {
  const Value scores = c[0];
  const Value targets = Expand(Cast(c[1], DType::kInt64), 1);
  const Value higher = Cast(Count(scores > Gather(scores, targets, 1), 1), DType::kInt64);
  return (targets >= 0) & (targets < scores.dim(1)) & Reduce(kAnd, IsFinite(scores), {1}) &
         (higher < Cast(c[2], DType::kInt64));
}

// The CPU's binary search, so that the two agree even on rows that are not sorted.
Value SearchSorted(const Call& c) {
  Value first = c.Filled(0);
  Value count = c.Filled(static_cast<double>(c[0].dim(1)));
  for (int64_t longest = c[0].dim(1); longest > 0; longest /= 2) {
    const Value half = count / 2;
    const Value middle = Gather(c[0], first + half, 1);
    const Value beyond = (count > 0) & (c.op() == "UpperBound" ? ~(c[1] < middle) : middle < c[1]);
    first = Select(beyond, first + half + 1, first);
    count = Select(beyond, count - half - 1, half);
  }
  return first;
}

Value Bucketize(const Call& c) {
  std::vector<float> boundaries;
  for (const Attr& boundary : c.Get<std::vector<Attr>>("boundaries")) {
    boundaries.push_back(std::get<float>(boundary.value()));
  }
  const DType dtype = c[0].dtype() == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
  const Value bounds = Cast(Constant(c.program(), Tensor::Vector<float>(boundaries)), dtype);
  return Count(~(Expand(Cast(c[0], dtype), -1) < bounds), -1);
}

}  // namespace

Rules ReductionRules() {
  return {
      {"Sum", ReduceBy<kAdd>},
      {"Prod", ReduceBy<kMul>},
      {"Max", ReduceBy<kMax>},
      {"Min", ReduceBy<kMin>},
      {"All", ReduceBy<kAnd>},
      {"Any", ReduceBy<kOr>},
      {"Mean", Average},
      {"EuclideanNorm", EuclideanNorm},
      {"L2Loss", [](Value x) { return Sum(x * x, AxisRange(0, x.rank())) / 2; }},
      {"Cumsum", [](const Call& c) { return Sum(Prefixes(c, 0), {-1}); }},
      {"Cumprod", [](const Call& c) { return Reduce(kMul, Prefixes(c, 1), {-1}); }},
      {"CumulativeLogsumexp", CumulativeLogSumExp},
      {"ArgMax", ArgExtreme<true>},
      {"ArgMin", ArgExtreme<false>},
      {"TopKV2", TopK},
      {"InTopKV2", InTopK},
      {"LowerBound UpperBound", SearchSorted},
      {"Bucketize", Bucketize},
  };
}

}  // namespace muster::gpu::lowering
