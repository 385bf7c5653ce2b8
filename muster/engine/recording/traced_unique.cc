#include "muster/engine/recording/traced_unique.h"

#include <algorithm>
#include <utility>

#include "muster/values/support/find_attr.h"

namespace muster::internal {

struct FromUnique {
  enum class Role : uint8_t {
    kRows,       // It has a row for each distinct index; here, for each index.
    kPositions,  // For each index, its place among the distinct ones; here, `first`.
    kCount,      // The number of distinct indices; here, of all.
  };

  Role role;
  Traced first;  // For each index, the position of the first one that equals it.
};

namespace {

using enum FromUnique::Role;

Traced Integer(int64_t number) { return Traced::Constant(Tensor::Scalar(number)); }

// One node, of which some inputs follow from one Unique.
class UniqueCall {
 public:
  UniqueCall(StepWriter& writer, const FlowNode& node, const TracedList& given)
      : writer_(writer), node_(node), given_(given), inputs_(given) {
    for (Traced& input : inputs_) {
      if (input.from_unique) first_ = std::exchange(input.from_unique, nullptr)->first;
    }
  }

  absl::StatusOr<TracedList> Trace(const OpTraits& traits) {
    const std::string& op = node_.op;
    if (op == "Unique" && Are({})) return Unique();
    if (op == "Shape" && Are({kRows}) && inputs_[0].value.rank() == 1) return Giving(kCount);
    if (op == "StridedSlice" && Are({kCount})) return Giving(kCount);
    if (op == "UnsortedSegmentSum" && Are({{}, kPositions, kCount})) return Totals();
    if (op == "UnsortedSegmentSum" && Are({kRows, kRows})) return CountingOnce(0);
    if ((op == "ResourceGather" || op == "GatherV2") && Are({{}, kRows}) && GathersRows()) {
      return Giving(kRows);
    }
    if (Are({{}, kRows, kRows})) {
      if (op == "ResourceScatterAdd" || op == "ResourceScatterSub") return CountingOnce(2);
      if (op == "ResourceScatterUpdate" || op == "ResourceScatterMax") {
        return writer_.Add(node_, inputs_);
      }
    }
    if (op.starts_with("ResourceSparseApply")) return SparseUpdate();
    if (traits.elementwise && KeepsRowsApart()) return Giving(kRows);
    return writer_.Add(node_, given_);  // Which refuses it.
  }

 private:
  using Roles = std::vector<std::optional<FromUnique::Role>>;

  // Whether the first inputs have these roles, and the others none.
  bool Are(Roles roles) const {
    roles.resize(given_.size());
    for (size_t i = 0; i < roles.size(); ++i) {
      const FromUnique* const from = given_[i].from_unique.get();
      if (from == nullptr ? roles[i].has_value()
                          : from->role != roles[i] || from->first.port != first_.port) {
        return false;
      }
    }
    return true;
  }

  bool GathersRows() const {
    const auto* const batch_dims = FindAttr<int64_t>(node_, "batch_dims");
    return (batch_dims == nullptr || *batch_dims == 0) &&
           (inputs_.size() == 2 || (inputs_[2].constant && inputs_[2].value == Tensor::Scalar(0)));
  }

  // Whether broadcasting neither moves the rows' axis nor gives equal rows different operands.
  bool KeepsRowsApart() const {
    int rank = 0;
    for (const Traced& input : inputs_) rank = std::max(rank, input.value.rank());
    Roles roles;
    for (const Traced& input : inputs_) {
      roles.push_back(input.value.rank() == rank ? std::optional(kRows) : std::nullopt);
    }
    return Are(roles);
  }

  Traced Marked(Traced tensor, FromUnique::Role role) const {
    tensor.from_unique = std::make_shared<const FromUnique>(FromUnique{role, first_});
    return tensor;
  }

  absl::StatusOr<TracedList> Giving(FromUnique::Role role) {
    MUSTER_ASSIGN_OR_RETURN(const TracedList outputs, writer_.Add(node_, inputs_));
    return TracedList{Marked(outputs[0], role)};
  }

  absl::StatusOr<Traced> Part(std::string_view op, const TracedList& inputs) {
    MUSTER_ASSIGN_OR_RETURN(const TracedList outputs, writer_.AddPart(node_, op, inputs));
    return outputs[0];
  }

  absl::StatusOr<Traced> AllPositions() {
    return Part("Range", {Integer(0), Integer(first_.value.size()), Integer(1)});
  }

  absl::StatusOr<TracedList> Unique() {
    MUSTER_ASSIGN_OR_RETURN(const Traced column, Part("ExpandDims", {inputs_[0], Integer(1)}));
    MUSTER_ASSIGN_OR_RETURN(const Traced equal, Part("Equal", {column, inputs_[0]}));
    MUSTER_ASSIGN_OR_RETURN(first_, Part("ArgMax", {equal, Integer(1)}));
    return TracedList{Marked(inputs_[0], kRows), Marked(first_, kPositions)};
  }

  absl::StatusOr<TracedList> Totals() {
    MUSTER_ASSIGN_OR_RETURN(const TracedList sums, writer_.Add(node_, inputs_));
    MUSTER_ASSIGN_OR_RETURN(const Traced totals, Part("Gather", {sums[0], first_}));
    return TracedList{Marked(totals, kRows)};
  }

  // The op adds up the rows of this input, so all but the first of equal ones become zeros.
  absl::StatusOr<TracedList> CountingOnce(int input) {
    MUSTER_ASSIGN_OR_RETURN(const Traced positions, AllPositions());
    MUSTER_ASSIGN_OR_RETURN(const Traced is_first, Part("Equal", {positions, first_}));
    MUSTER_ASSIGN_OR_RETURN(const Traced zeros, Part("ZerosLike", {inputs_[input]}));
    MUSTER_ASSIGN_OR_RETURN(inputs_[input], Part("Select", {is_first, inputs_[input], zeros}));
    return writer_.Add(node_, inputs_);
  }

  // The op updates a copy of the variables' row for each index, and the copies are written back.
  absl::StatusOr<TracedList> SparseUpdate() {
    const auto has_role = [](const Traced& input) { return input.from_unique != nullptr; };
    Roles roles(std::ranges::find_if(given_, has_role) - given_.begin());
    roles.insert(roles.end(), {kRows, kRows});  // The gradient, and the indices.
    if (roles.size() > given_.size() || !Are(roles)) return writer_.Add(node_, given_);
    Traced& op_indices = inputs_[roles.size() - 1];
    const Traced indices = op_indices;
    MUSTER_ASSIGN_OR_RETURN(op_indices, AllPositions());

    TracedList& variables = writer_.variables();
    const TracedList before = variables;
    for (const Traced& handle : inputs_) {
      if (!handle.variable) continue;
      MUSTER_ASSIGN_OR_RETURN(variables[*handle.variable],
                              Part("Gather", {before[*handle.variable], indices}));
    }
    MUSTER_RETURN_IF_ERROR(writer_.Add(node_, inputs_).status());
    const TracedList rows = std::exchange(variables, before);
    for (const Traced& handle : inputs_) {
      if (!handle.variable) continue;
      const TracedList update = {handle, indices, rows[*handle.variable]};
      MUSTER_RETURN_IF_ERROR(writer_.AddPart(node_, "ResourceScatterUpdate", update, 0).status());
    }
    return TracedList();
  }

  StepWriter& writer_;
  const FlowNode& node_;
  const TracedList& given_;
  TracedList inputs_;  // Without their roles.
  Traced first_;
};

}  // namespace

bool InvolvesUnique(const FlowNode& node, const TracedList& inputs) {
  if (node.op == "Unique") {
    const Tensor& x = inputs[0].value;
    return !inputs[0].constant && IsInteger(x.dtype()) && x.rank() == 1 && x.size() > 0;
  }
  return std::ranges::any_of(inputs, [](const Traced& x) { return x.from_unique != nullptr; });
}

absl::StatusOr<TracedList> TraceWithUnique(StepWriter& writer, const OpTable& ops,
                                           const FlowNode& node, const TracedList& inputs) {
  return UniqueCall(writer, node, inputs).Trace(ops.TraitsOf(node.op));
}

}  // namespace muster::internal
