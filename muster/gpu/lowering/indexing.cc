// Ops that read or write at positions which data gives. The primitives pass over an index that is
// out of range, so each rule checks those that the CPU's kernel would refuse.
#include "muster/gpu/lowering/rules.h"

namespace muster::gpu::lowering {
namespace {

using enum Function;

Value InRange(Value indices, int64_t limit) { return (indices >= 0) & (indices < limit); }

Value GatherAlong(const Call& c, int64_t given_axis) {
  const Value x = c[0];
  const Shape shape = x.shape();
  const int axis = x.Axis(given_axis);
  const auto given_batch = static_cast<int>(c.Get<int64_t>("batch_dims"));
  const int batch_axes = given_batch < 0 ? given_batch + c[1].rank() : given_batch;
  const int64_t batch = CountOf(shape, 0, batch_axes);
  const Value indices = CheckedIndices(c, c[1], shape[axis]);
  const Shape blocks = {batch, CountOf(shape, batch_axes, axis), shape[axis],
                        CountOf(shape, axis + 1, x.rank())};
  return Gather(Reshape(x, blocks), Reshape(indices, {batch, 1, indices.size() / batch, 1}), 2);
}

// A variable is gathered from along the axis that follows those of the batch.
Values GatherFromVariable(const Call& c) {
  return {GatherAlong(c, c.Get<int64_t>("batch_dims")), c[0]};
}

// A tensor as a matrix, and the row of it that each of some indices into its first axes names.
struct IndexedRows {
  Value matrix;
  Value rows;  // -1 for an index that is out of range and is to be ignored.
};

IndexedRows FlattenIndices(const Call& c, Value x, Value given) {
  const Value indices = Cast(given, DType::kInt64);
  const auto depth = static_cast<int>(indices.dim(-1));
  Shape each = indices.shape();
  each.back() = 1;
  Value rows = Filled(c.program(), DType::kInt64, each, 0);
  Value valid = Filled(c.program(), DType::kBool, each, 1);
  for (int axis = 0; axis < depth; ++axis) {
    const Value index = Slice(indices, -1, axis, 1);
    valid = valid & InRange(index, x.dim(axis));
    rows = rows * x.dim(axis) + index;
  }
  if (c.Get<std::string>("bad_indices_policy") != "IGNORE") {
    c.Check(valid, Concat("an index is out of range for the shape ", x.shape()));
  }
  const Shape matrix = {CountOf(x.shape(), 0, depth), CountOf(x.shape(), depth, x.rank())};
  return {Reshape(x, matrix), Select(valid, rows, -1)};
}

Value GatherNd(const Call& c) {
  const auto [matrix, rows] = FlattenIndices(c, c[0], c[1]);
  return TakeAlong(matrix, rows, 0);
}

// The op's name ends with how it combines.
Value ScatterAsNamed(const Call& c, Value base, Value rows, Value updates) {
  const std::string& op = c.op();
  if (op.ends_with("Update")) return ScatterRows(std::nullopt, base, rows, updates);
  if (op.ends_with("Sub")) return ScatterRows(kAdd, base, rows, 0 - updates);
  if (op.ends_with("Mul")) return ScatterRows(kMul, base, rows, updates);
  if (op.ends_with("Min") || op.ends_with("Max")) {
    // On the CPU, an update that is NaN changes nothing.
    const bool least = op.ends_with("Min");
    const Value numbers = Select(IsNan(updates), least ? kInfinity : -kInfinity, updates);
    return ScatterRows(least ? kMin : kMax, base, rows, numbers);
  }
  return ScatterRows(base.dtype() == DType::kBool ? kOr : kAdd, base, rows, updates);
}

Value ScatterNd(const Call& c, Value base, Value indices, Value updates) {
  const auto [matrix, rows] =
      FlattenIndices(c, base, indices.rank() == 1 ? Expand(indices, 1) : indices);
  return ScatterAsNamed(c, matrix, rows, updates);
}

Value ScatterIntoVariable(const Call& c) {
  const Value rows = CheckedIndices(c, c[1], c[0].dim(0));
  const Shape each_row = c.shape().AxesFrom(1).WithLeading(rows.size());
  return ScatterAsNamed(c, c[0], rows, c[2].rank() == 0 ? Broadcast(c[2], each_row) : c[2]);
}

// Rows with a negative id are left out.
template <Function kFunction>
Value Segments(const Call& c) {
  const Value ids = Cast(c[1], DType::kInt64);
  const int64_t count = c.shape()[0];
  c.Check(ids < count, Concat("a segment id is not in the range [0, ", count, ")"));
  Value empty = c[0].Scalar(kFunction == kMul ? 1 : 0);
  if (kFunction == kMax) empty = Lowest(empty);
  if (kFunction == kMin) empty = IsFloating(c.dtype()) ? -Lowest(empty) : empty.Scalar(kInfinity);
  return ScatterRows(kFunction, Broadcast(empty, c.shape()), ids, c[0]);
}

Value OneHot(const Call& c) {
  const auto axis = c.Get<int64_t>("axis", -1);
  const Value hot = Expand(Cast(c[0], DType::kInt64), axis);
  return Select(Equal(Positions(c.Filled(0), axis, DType::kInt64), hot), c[2], c[3]);
}

Value ReverseSequence(const Call& c) {
  const Value x = c[0];
  const int axis = x.Axis(c.Get<int64_t>("seq_dim"));
  const Value lengths = Along(CheckedIndices(c, c[1], x.dim(axis) + 1),
                              x.Axis(c.Get<int64_t>("batch_dim")), x.rank());
  const Value position = Positions(x, axis, DType::kInt64);
  return Gather(x, Select(position < lengths, lengths - 1 - position, position), axis);
}

Value InvertPermutation(const Call& c) {
  const Value inverse =
      ScatterRows(std::nullopt, c.Filled(-1), c[0], Positions(c[0], 0, c.dtype()));
  c.Check(inverse >= 0, "the input is not a permutation");
  return inverse;
}

}  // namespace

Value CheckedIndices(const Call& call, Value indices, int64_t limit) {
  const Value wide = Cast(indices, DType::kInt64);
  call.Check(InRange(wide, limit), Concat("an index is outside the range [0, ", limit, ")"));
  return wide;
}

Value TakeAlong(Value x, Value indices, int axis) {
  return Gather(x, Along(indices, axis, x.rank()), axis);
}

Value ScatterRows(std::optional<Function> function, Value base, Value indices, Value updates) {
  if (updates.size() == 0) return base;
  const int64_t count = indices.size();
  const int64_t width = updates.size() / count;
  return Reshape(Scatter(function, Reshape(base, {1, base.dim(0), width}),
                         Reshape(indices, {1, count}), Reshape(updates, {1, count, width})),
                 base.shape());
}

Rules IndexingRules() {
  return {
      {"Gather", [](const Call& c) { return GatherAlong(c, 0); }},
      {"GatherV2", [](const Call& c) { return GatherAlong(c, c.Integers(2)[0]); }},
      {"ResourceGather", GatherFromVariable},
      {"GatherNd", GatherNd},
      {"ResourceGatherNd", [](const Call& c) { return Values{GatherNd(c), c[0]}; }},
      {"ScatterNd", [](const Call& c) { return ScatterNd(c, c.Filled(0), c[0], c[1]); }},
      {"TensorScatterUpdate TensorScatterAdd TensorScatterSub TensorScatterMin TensorScatterMax "
       "ResourceScatterNdUpdate ResourceScatterNdAdd ResourceScatterNdSub ResourceScatterNdMin "
       "ResourceScatterNdMax",
       [](const Call& c) { return ScatterNd(c, c[0], c[1], c[2]); }},
      {"ResourceScatterUpdate ResourceScatterAdd ResourceScatterSub ResourceScatterMul "
       "ResourceScatterMin ResourceScatterMax",
       ScatterIntoVariable},
      {"UnsortedSegmentSum", Segments<kAdd>},
      {"UnsortedSegmentProd", Segments<kMul>},
      {"UnsortedSegmentMin", Segments<kMin>},
      {"UnsortedSegmentMax", Segments<kMax>},
      {"OneHot", OneHot},
      {"ReverseSequence", ReverseSequence},
      {"InvertPermutation", InvertPermutation},
  };
}

}  // namespace muster::gpu::lowering
