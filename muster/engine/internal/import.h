#pragma once

#include <string>

#include "muster/engine/op_table.h"
#include "muster/engine/support/engine.h"
#include "muster/engine/support/flow_graph.h"

namespace muster::internal {

// Both take the nodes that are needed, check them against their ops' signatures, resolve their
// edges, and put the body of each called function in place of the call.
absl::StatusOr<FlowGraph> ImportCut(const Graph& graph, const GraphCut& cut, const OpTable& ops);
absl::StatusOr<FlowGraph> ImportFunction(const Graph& graph, const std::string& name,
                                         const OpTable& ops);

// As ImportCut, for nodes that have been imported and lowered once, as a cluster's master does.
// Their attributes were checked then, and a lowering may leave some that its new op does not have.
absl::StatusOr<FlowGraph> ImportLoweredCut(const Graph& graph, const GraphCut& cut,
                                           const OpTable& ops);

}  // namespace muster::internal
