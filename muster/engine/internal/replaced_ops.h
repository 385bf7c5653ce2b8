// Standard ops that the user has replaced with kernels of their own.
#pragma once

#include "muster/engine/op_table.h"
#include "muster/engine/support/flow_graph.h"

namespace muster::internal {

// Fails if the table replaces an op that the compiler carries out itself, such as Const or Switch.
absl::Status RefuseReplacedStructure(const OpTable& ops);

// Rewrites find ops by name, and assume the standard meaning. Between these two calls the nodes of
// replaced ops go by names that no rewrite knows, so they are neither fused nor removed.
void HideReplacedOps(FlowGraph& graph, const OpTable& ops);
void RevealReplacedOps(FlowGraph& graph);

}  // namespace muster::internal
