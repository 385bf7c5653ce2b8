// Fusing chains of float32 elementwise ops, so that their operands are swept once. A fused node
// gives the bits and the errors of the nodes that it replaces, whatever tensors it meets; only
// where two NaNs meet may it pass on the other one.
#pragma once

#include <array>
#include <string_view>

#include "muster/engine/op_table.h"

namespace muster::internal {

// "operands* -> result"; see Chain for its attributes.
inline constexpr std::string_view kChainOp = "_MusterChain";

// A chain whose result goes to a variable: "resource, operands* ->". It also has the attributes of
// the assignment.
struct ChainAssignment {
  std::string_view assignment;
  std::string_view fused;
  std::string_view combiner;  // The op that the assignment applies to the old value, if any.
};
inline constexpr std::array<ChainAssignment, 3> kChainAssignments = {{
    {"AssignVariableOp", "_MusterChainAssign", ""},
    {"AssignAddVariableOp", "_MusterChainAssignAdd", "AddV2"},
    {"AssignSubVariableOp", "_MusterChainAssignSub", "Sub"},
}};

// `All(IsFinite(input), reduction_indices)`, with the attributes of All.
inline constexpr std::string_view kAllFiniteOp = "_MusterAllFinite";

absl::Status FuseElementwise(FlowGraph& graph);

// Adds the fused ops, and FuseElementwise as an optimisation. The table must already have the ops
// that they replace.
void AddElementwiseFusion(OpTable& ops);

}  // namespace muster::internal
