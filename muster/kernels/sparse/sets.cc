// Set operations. The last axis of a tensor holds a set, and the others number the groups.

#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "muster/kernels/array/gather.h"
#include "muster/kernels/array/sizes.h"
#include "muster/kernels/array/with_attr.h"
#include "muster/kernels/sparse/sparse_ops.h"
#include "muster/kernels/sparse/sparse_tensor.h"

namespace muster::internal {
namespace {

struct Sets {
  Shape group_shape;
  Tensor values;
  std::vector<int64_t> groups;  // One for each value.
};

absl::StatusOr<Sets> MakeSets(const Shape& shape, Tensor values, std::vector<int64_t> positions) {
  if (shape.rank() < 2) return InvalidArgument("sets need rank 2 or more, but have shape ", shape);
  for (int64_t& position : positions) position /= shape.back();
  return Sets{shape.Axes(0, shape.rank() - 1), std::move(values), std::move(positions)};
}

absl::StatusOr<Sets> ReadDenseSets(const Tensor& dense) {
  std::vector<int64_t> positions(dense.size());
  std::iota(positions.begin(), positions.end(), 0);
  return MakeSets(dense.shape(), dense, std::move(positions));
}

absl::StatusOr<Sets> ReadSparseSets(const KernelContext& context, int first, bool validate_order) {
  MUSTER_ASSIGN_OR_RETURN(const SparseTensor sparse, SparseTensor::Read(context, first));
  MUSTER_ASSIGN_OR_RETURN(const Tensor positions, FlattenIndices(sparse.indices, sparse.shape));
  if (validate_order) MUSTER_RETURN_IF_ERROR(ExpectIncreasing(positions));
  const std::span<const int64_t> all = positions.values<int64_t>();
  return MakeSets(sparse.shape, sparse.values, {all.begin(), all.end()});
}

// An integer for each value, which sorts as the value does.
absl::StatusOr<Tensor> SortKeys(const Tensor& values) {
  if (values.dtype() != DType::kString) return ToInt64(values, "a set");
  std::map<std::string_view, int64_t> ranks;
  for (const std::string& text : values.values<std::string>()) ranks.emplace(text, 0);
  int64_t next = 0;
  for (auto& [text, rank] : ranks) rank = next++;
  MUSTER_ASSIGN_OR_RETURN(Tensor keys, Tensor::Allocate(DType::kInt64, values.shape()));
  std::ranges::transform(values.values<std::string>(), keys.mutable_data<int64_t>(),
                         [&](const std::string& text) { return ranks[text]; });
  return keys;
}

struct Member {
  int64_t value = 0;  // Where one of its copies is in the values.
  bool in_a = false;
  bool in_b = false;
};

// The distinct members, by group and sort key. The first `count_a` values are those of set a.
using Members = std::map<std::array<int64_t, 2>, Member>;
absl::StatusOr<Members> FindMembers(const Sets& sets, int64_t count_a) {
  MUSTER_ASSIGN_OR_RETURN(const Tensor keys, SortKeys(sets.values));
  Members members;
  for (int64_t i = 0; i < keys.size(); ++i) {
    Member& member = members[{sets.groups[i], keys.data<int64_t>()[i]}];
    member.value = i;
    (i < count_a ? member.in_a : member.in_b) = true;
  }
  return members;
}

struct SetOperation {
  bool Keeps(const Member& member) const {
    return member.in_a && member.in_b ? keeps_common : member.in_a ? keeps_only_a : keeps_only_b;
  }

  bool keeps_only_a;
  bool keeps_only_b;
  bool keeps_common;
};

absl::Status Combine(KernelContext& context, SetOperation operation, Sets a, const Sets& b) {
  if (a.group_shape != b.group_shape) {
    return InvalidArgument("the groups differ in shape: ", a.group_shape, " and ", b.group_shape);
  }
  const int64_t count_a = a.values.size();
  MUSTER_ASSIGN_OR_RETURN(a.values, Append(a.values, b.values));
  a.groups.insert(a.groups.end(), b.groups.begin(), b.groups.end());
  MUSTER_ASSIGN_OR_RETURN(const Members members, FindMembers(a, count_a));

  std::vector<int64_t> kept;
  std::vector<int64_t> groups;
  std::vector<int64_t> columns;
  int64_t width = 0;
  for (const auto& [key, member] : members) {
    if (!operation.Keeps(member)) continue;
    columns.push_back(!groups.empty() && groups.back() == key[0] ? columns.back() + 1 : 0);
    groups.push_back(key[0]);
    kept.push_back(member.value);
    width = std::max(width, columns.back() + 1);
  }
  MUSTER_ASSIGN_OR_RETURN(Tensor indices,
                          ExpandPositions(groups, JoinShapes({a.group_shape, {1}})));
  for (int64_t i = 0; i < std::ssize(columns); ++i) {
    indices.mutable_data<int64_t>()[(i + 1) * indices.dim(1) - 1] = columns[i];
  }
  return SetResults(context, {indices, TakeRows(a.values, kept),
                              Tensor::Vector<int64_t>(JoinShapes({a.group_shape, {width}}))});
}

absl::StatusOr<SetOperation> ParseSetOperation(std::string name) {
  absl::AsciiStrToLower(&name);
  if (name == "a-b") return SetOperation{true, false, false};
  if (name == "b-a") return SetOperation{false, true, false};
  if (name == "intersection") return SetOperation{false, false, true};
  if (name == "union") return SetOperation{true, true, true};
  return InvalidArgument("unknown set_operation ", Quote(name));
}

// A dense operand is one input and a sparse one three. If only one is sparse, it is the second.
absl::StatusOr<Kernel> MakeSetOperation(NodeInfo& node) {
  MUSTER_ASSIGN_OR_RETURN(const SetOperation operation,
                          ParseSetOperation(node.Get<std::string>("set_operation")));
  return [operation, validate = node.Get("validate_indices", true)](KernelContext& context) {
    const auto read = [&](int first, int count) {
      return count == 1 ? ReadDenseSets(context.input(first))
                        : ReadSparseSets(context, first, validate);
    };
    const int inputs_of_a = context.num_inputs() == 6 ? 3 : 1;
    MUSTER_ASSIGN_OR_RETURN(Sets a, read(0, inputs_of_a));
    MUSTER_ASSIGN_OR_RETURN(const Sets b, read(inputs_of_a, context.num_inputs() - inputs_of_a));
    return Combine(context, operation, std::move(a), b);
  };
}

absl::Status SetSize(KernelContext& context, bool validate_order) {
  MUSTER_ASSIGN_OR_RETURN(const Sets sets, ReadSparseSets(context, 0, validate_order));
  MUSTER_ASSIGN_OR_RETURN(const Members members, FindMembers(sets, sets.values.size()));
  MUSTER_ASSIGN_OR_RETURN(Tensor sizes, Tensor::Zeros(DType::kInt32, sets.group_shape));
  for (const auto& [key, member] : members) ++sizes.mutable_data<int32_t>()[key[0]];
  return SetResult(context, std::move(sizes));
}

}  // namespace

void AddSetOps(OpTable& ops) {
  const std::string sparse_a = "set1_indices, set1_values, set1_shape, ";
  const std::string sparse_b = "set2_indices, set2_values, set2_shape";
  const std::string result = " -> result_indices, result_values, result_shape";
  ops.Add("DenseToDenseSetOperation", "set1, set2" + result, MakeSetOperation,
          {.shape_from_data = true});
  ops.Add("DenseToSparseSetOperation", "set1, " + sparse_b + result, MakeSetOperation,
          {.shape_from_data = true});
  ops.Add("SparseToSparseSetOperation", sparse_a + sparse_b + result, MakeSetOperation,
          {.shape_from_data = true});
  ops.Add("SetSize", "set_indices, set_values, set_shape -> size",
          WithAttr(SetSize, "validate_indices", true), {.shape_from_data = true});
}

}  // namespace muster::internal
