// Splits a step of a placed graph among the tasks.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "muster/cluster/internal/part.h"
#include "muster/cluster/placement/placer.h"

namespace muster::cluster::internal {

struct StepKind {
  // Feeds come one by one, so no node may wait for one that it does not need.
  bool partial = false;
  // Each node is a segment, so that it has a time of its own.
  bool traced = false;
};

// What the master keeps of a split step.
struct Layout {
  struct Fetch {
    Wire wire = 0;
    std::vector<int> feeds;  // Those that it needs. Only for a partial run.
  };
  struct Traced {
    std::string device;
    std::vector<std::string> nodes;
  };

  // For the start wire and then each feed's, the members that read it.
  std::vector<std::vector<int64_t>> readers;
  // For each feed, the dtype of its placeholder, or kInvalid if it is none.
  std::vector<DType> feed_dtypes;
  std::vector<Fetch> fetches;
  std::vector<int> members;  // Those that have a part, in order.
  // For each member's segments. Only for a traced step.
  std::map<int, std::vector<Traced>> traced;
};

struct Partition {
  Layout layout;
  std::map<int, Part> parts;
};

// Each node of `placed` names its device in full. Fails with NOT_FOUND if the cut names a node that
// is not there, and otherwise as Engine::Compile does.
absl::StatusOr<Partition> PartitionStep(const Graph& placed, const GraphCut& cut, StepKind kind,
                                        const PlacementRules& rules);

}  // namespace muster::cluster::internal
