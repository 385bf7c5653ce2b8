// Decides which nodes of a step share a segment.
#pragma once

#include <vector>

#include "muster/cluster/placement/partition.h"

namespace muster::cluster::internal {

struct Grouping {
  struct Group {
    int device = 0;
    std::vector<int> feeds;  // Those that it needs. Only for a partial run.
  };

  std::vector<Group> groups;
  std::vector<int> group_of;  // For each node; -1 for an argument.
};

// Nodes share a group if they are on one device, are as many crossings from the start, and follow
// the same events: the feeds of a partial run, and the ops that may wait. So what one of those
// waits for never waits for it.
//
// A loop is never split. It goes to the device that has most of its nodes, and this gives kHomeAttr
// to those of them that name state on another.
absl::StatusOr<Grouping> GroupNodes(FlowGraph& step, std::vector<int> devices, StepKind kind,
                                    const PlacementRules& rules);

}  // namespace muster::cluster::internal
