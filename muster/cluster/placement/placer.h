// Chooses a device for each node.
#pragma once

#include <span>
#include <vector>

#include "muster/cluster/internal/roster.h"
#include "muster/engine/op_table.h"
#include "muster/engine/support/flow_graph.h"

namespace muster::cluster::internal {

struct PlacementRules {
  const Roster& roster;
  const OpTable& ops;
  bool soft = false;
};

// Places a whole graph, so that all steps agree on where its state is. `earlier` has the devices
// that its first nodes had before it was extended, and those that hold state keep them.
//
// Nodes go together if `_class` says so, or if one reads the other's resource or dataset. Where
// they ask for different devices, the state's wins. A group takes the first device that it allows.
absl::StatusOr<std::vector<int>> PlaceGraph(std::span<const Node> nodes,
                                            std::span<const int> earlier,
                                            const PlacementRules& rules);

// Places the nodes of one step of a placed graph, among them those that inlining and lowering have
// added. An argument's device is of no account.
absl::StatusOr<std::vector<int>> PlaceStep(const FlowGraph& step, const PlacementRules& rules);

}  // namespace muster::cluster::internal
