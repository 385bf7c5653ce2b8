#include "muster/serving/batching/row_rules.h"

#include <algorithm>
#include <array>
#include <map>
#include <string>
#include <vector>

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "muster/engine/support/structural_ops.h"
#include "muster/kernels/support/arguments.h"
#include "muster/values/support/find_attr.h"

namespace muster::serving::internal {
namespace {

using ::muster::internal::Integers;
using Axis = std::optional<int>;

template <typename T>
T AttrOf(const NodeSample& sample, std::string_view name, T fallback) {
  const T* const value = ::muster::internal::FindAttr<T>(sample.node, name);
  return value != nullptr ? *value : fallback;
}

int IntegerAttr(const NodeSample& sample, std::string_view name, int fallback) {
  return static_cast<int>(AttrOf<int64_t>(sample, name, fallback));
}

// Counts an axis from the front, where a negative one counts from the back.
int FromFront(int64_t axis, int rank) { return static_cast<int>(axis < 0 ? axis + rank : axis); }

// The axes of input 0 that another input lists.
Integers ListedAxes(const NodeSample& sample, int input) {
  Integers axes = ::muster::internal::ReadIntegers(sample.inputs[input], "the axes").value();
  for (int64_t& axis : axes) axis = FromFront(axis, sample.inputs[0].rank());
  return axes;
}

Axis NoAxis(const NodeSample& /*sample*/, int /*input*/, int /*axis*/) { return std::nullopt; }

// Broadcasting aligns the last axes.
Axis Broadcast(const NodeSample& sample, int input, int axis) {
  return axis + sample.output.rank() - sample.inputs[input].rank();
}

// Slicing, padding, tiling and joining leave an axis alone exactly when they keep its size.
Axis SameAxis(const NodeSample& /*sample*/, int /*input*/, int axis) { return axis; }

Axis AllButLastAxis(const NodeSample& sample, int input, int axis) {
  return axis < sample.inputs[input].rank() - 1 ? Axis(axis) : std::nullopt;
}

// For a layer whose input `kExamples` has an example at each position along its first axis. Its
// other inputs are weights.
template <int kExamples>
Axis ByExample(const NodeSample& sample, int input, int axis) {
  const bool follows = input == kExamples && axis == 0 && sample.inputs[input].rank() > 1;
  return follows ? Axis(0) : std::nullopt;
}

Axis FirstAxis(const NodeSample& /*sample*/, int /*input*/, int axis) {
  return axis == 0 ? Axis(0) : std::nullopt;
}

// Channels never meet, and Keras's layer normalisation makes a channel of each row. Examples meet
// in training, which uses their mean and variance. Those are also the outputs after the first.
Axis BatchNorm(const NodeSample& sample, int input, int axis) {
  if (sample.output_index > 0) return std::nullopt;
  const bool channels_first = AttrOf<std::string>(sample, "data_format", "").starts_with("NC");
  const int channels = channels_first ? 1 : sample.output.rank() - 1;
  if (input > 0 || axis == channels) return channels;
  return AttrOf(sample, "is_training", true) ? std::nullopt : Axis(axis);
}

// For reductions and scans, which work along the axes that input 1 lists.
Axis UnlistedAxis(const NodeSample& sample, int /*input*/, int axis) {
  Integers listed = ListedAxes(sample, 1);
  if (std::ranges::find(listed, axis) != listed.end()) return std::nullopt;
  if (sample.output.rank() == sample.inputs[0].rank()) return axis;
  int dropped = 0;
  for (int before = 0; before < axis; ++before) {
    if (std::ranges::find(listed, before) != listed.end()) ++dropped;
  }
  return axis - dropped;
}

// Elements keep their order. So rows stay whole along an axis that has as many elements before it
// as theirs had, and whose size is a multiple of their number.
Axis Reshaped(const NodeSample& sample, int input, int axis) {
  const std::optional<int64_t> outer = sample.inputs[input].shape().Axes(0, axis).ElementCount();
  const Shape& shape = sample.output.shape();
  for (int to = 0; to < shape.rank(); ++to) {
    if (shape.Axes(0, to).ElementCount() == outer && shape[to] % sample.rows == 0) return to;
  }
  return std::nullopt;
}

Axis Transposed(const NodeSample& sample, int /*input*/, int axis) {
  const Integers order = ListedAxes(sample, 1);
  return static_cast<int>(std::ranges::find(order, axis) - order.begin());
}

template <int kDefaultAxis>
Axis AroundNewAxis(const NodeSample& sample, int /*input*/, int axis) {
  const int added = FromFront(IntegerAttr(sample, "axis", kDefaultAxis), sample.output.rank());
  return axis < added ? axis : axis + 1;
}

Axis Unpacked(const NodeSample& sample, int /*input*/, int axis) {
  const int removed = FromFront(IntegerAttr(sample, "axis", 0), sample.inputs[0].rank());
  if (axis == removed) return std::nullopt;
  return axis < removed ? axis : axis - 1;
}

// Each entry of the slice is an ellipsis, a new axis, an index or a range, as its bit in the masks
// says. Axes after the last entry are taken whole.
Axis StridedSliced(const NodeSample& sample, int /*input*/, int axis) {
  const Integers strides = ::muster::internal::ReadIntegers(sample.inputs[3], "strides").value();
  const auto has = [&](std::string_view mask, size_t entry) {
    return entry < 32 && (AttrOf<int64_t>(sample, mask, 0) >> entry & 1) != 0;
  };
  int named_axes = 0;
  for (size_t entry = 0; entry < strides.size(); ++entry) {
    if (!has("ellipsis_mask", entry) && !has("new_axis_mask", entry)) ++named_axes;
  }
  int from = 0;
  int to = 0;
  for (size_t entry = 0; entry < strides.size(); ++entry) {
    if (has("ellipsis_mask", entry)) {
      const int skipped = sample.inputs[0].rank() - named_axes;
      if (axis < from + skipped) break;
      from += skipped;
      to += skipped;
    } else if (has("new_axis_mask", entry)) {
      ++to;
    } else {
      const bool is_index = has("shrink_axis_mask", entry);
      if (from == axis) return !is_index && strides[entry] > 0 ? Axis(to) : std::nullopt;
      ++from;
      if (!is_index) ++to;
    }
  }
  return to + axis - from;
}

// The axes of the indices, after their first `batch_dims`, take the place of the indexed axis.
Axis Gathered(const NodeSample& sample, int input, int axis) {
  const int index_rank = sample.inputs[1].rank();
  const int batch_dims = FromFront(IntegerAttr(sample, "batch_dims", 0), index_rank);
  const auto indexed = static_cast<int>(ListedAxes(sample, 2)[0]);
  if (input == 1) return axis < batch_dims ? axis : indexed + axis - batch_dims;
  if (axis == indexed) return std::nullopt;
  return axis < indexed ? axis : axis - 1 + index_rank - batch_dims;
}

Axis ProductAxis(const NodeSample& sample, int input, int axis, bool transposed) {
  const int rank = sample.inputs[input].rank();
  if (axis < rank - 2) return Broadcast(sample, input, axis);
  // The first factor gives the result its rows, and the second its columns.
  const int kept = rank - 2 + (transposed ? 1 - input : input);
  return axis == kept ? Axis(sample.output.rank() - 2 + input) : std::nullopt;
}

Axis MatrixProduct(const NodeSample& sample, int input, int axis) {
  return ProductAxis(sample, input, axis,
                     AttrOf(sample, input == 0 ? "transpose_a" : "transpose_b", false));
}

Axis BatchedProduct(const NodeSample& sample, int input, int axis) {
  return ProductAxis(sample, input, axis, AttrOf(sample, input == 0 ? "adj_x" : "adj_y", false));
}

// A label for each axis of a term such as "a...b". Those of the ellipsis are negative, and count
// from its end, as broadcasting does.
std::vector<int> AxisLabels(std::string_view term, int rank) {
  const std::string letters = absl::StrReplaceAll(ToAbsl(term), {{"...", "."}, {" ", ""}});
  std::vector<int> labels;
  for (const char letter : letters) {
    if (letter != '.') {
      labels.push_back(static_cast<unsigned char>(letter));
      continue;
    }
    const int count = rank + 1 - static_cast<int>(letters.size());
    for (int label = -count; label < 0; ++label) labels.push_back(label);
  }
  return labels;
}

Axis SameLabel(const NodeSample& sample, int input, int axis) {
  const std::string equation = AttrOf<std::string>(sample, "equation", "");
  const std::vector<std::string> sides = absl::StrSplit(equation, "->");
  const std::vector<std::string> terms = absl::StrSplit(sides[0], ',');
  const int label = AxisLabels(terms.at(input), sample.inputs[input].rank()).at(axis);
  const std::vector<int> result = AxisLabels(sides.at(1), sample.output.rank());
  const auto found = std::ranges::find(result, label);
  return found != result.end() ? Axis(found - result.begin()) : std::nullopt;
}

// The ops that need a rule of their own, by name.
struct Entry {
  std::string_view ops;
  OpFacts facts;
};

using enum OpRole;

constexpr auto kTable = std::to_array<Entry>({
    {"BroadcastTo", {kComputes, Broadcast, {1}}},
    {"Select", {kComputes, SameAxis}},
    {"MirrorPad Pad Tile", {kComputes, SameAxis, {1}}},
    {"PadV2 Slice SplitV", {kComputes, SameAxis, {1, 2}}},
    {"Split", {kComputes, SameAxis, {0}}},
    {"ConcatV2", {kComputes, SameAxis, {-1}}},
    {"All Any ArgMax ArgMin Cumprod Cumsum EuclideanNorm Max Mean Min Prod ReverseV2 Sum",
     {kComputes, UnlistedAxis, {1}}},
    {"LogSoftmax LRN Softmax TopKV2", {kComputes, AllButLastAxis, {1}}},
    {"AvgPool AvgPool3D BiasAdd Conv2D Conv3D DepthToSpace DepthwiseConv2dNative MaxPool MaxPool3D "
     "SpaceToDepth",
     {kComputes, ByExample<0>}},
    {"ResizeBilinear ResizeNearestNeighbor", {kComputes, ByExample<0>, {1}}},
    {"Conv2DBackpropInput", {kComputes, ByExample<2>, {0}}},
    {"FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", {kComputes, BatchNorm}},
    {"SparseSoftmaxCrossEntropyWithLogits", {kComputes, FirstAxis}},
    {"Transpose", {kComputes, Transposed, {1}}},
    {"Pack", {kComputes, AroundNewAxis<0>}},
    {"OneHot", {kComputes, AroundNewAxis<-1>, {1}}},
    {"Unpack", {kComputes, Unpacked}},
    {"StridedSlice", {kComputes, StridedSliced, {1, 2, 3}}},
    {"GatherV2", {kComputes, Gathered, {2}}},
    {"MatMul", {kComputes, MatrixProduct}},
    {"BatchMatMul BatchMatMulV2 BatchMatMulV3", {kComputes, BatchedProduct}},
    {"Einsum", {kComputes, SameLabel}},
    {"ExpandDims Reshape Squeeze", {kReshapes, Reshaped, {1}}},
    {"RandomStandardNormal RandomUniform RandomUniformInt TruncatedNormal",
     {kDraws, NoAxis, {0, 1, 2}}},
    {"Multinomial", {kDraws, ByExample<0>, {1}}},
    {"Assert DisableCopyOnRead NoOp", {kChecks}},
    {"Switch", {kSwitches}},
    {"Merge", {kMerges}},
    {"If StatelessIf", {kCallsBranch}},
    {"VarHandleOp", {kMakesVariable}},
    {"ReadVariableOp", {kReadsVariable}},
    {"ResourceGather", {kGathersFromVariable}},
    {"AssignAddVariableOp AssignSubVariableOp AssignVariableOp", {kWritesVariable}},
});

}  // namespace

const OpFacts* FindOpFacts(std::string_view op, const OpTraits& traits) {
  static constexpr OpFacts kElementwise = {kComputes, Broadcast};
  static constexpr OpFacts kOfShapes = {kReadsShapes};
  static constexpr OpFacts kIdentity = {kPassesOn};
  if (traits.pure() && traits.elementwise) return &kElementwise;
  if (traits.pure() && traits.reads_only_shapes) return &kOfShapes;
  if (::muster::internal::IsIdentity(op)) return &kIdentity;

  static const auto* const by_name = [] {
    auto* const facts = new std::map<std::string_view, OpFacts>;
    for (const Entry& entry : kTable) {
      for (const absl::string_view name : absl::StrSplit(ToAbsl(entry.ops), ' ')) {
        facts->emplace(FromAbsl(name), entry.facts);
      }
    }
    return facts;
  }();
  const auto found = by_name->find(op);
  return found != by_name->end() ? &found->second : nullptr;
}

}  // namespace muster::serving::internal
