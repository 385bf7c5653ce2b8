#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "muster/cluster/placement/placer.h"

namespace muster::cluster::internal {

// One version of a session's graph.
struct PlacedGraph {
  absl::StatusOr<PlacedGraph> Extended(const Graph& addition, const PlacementRules& rules) const;

  Graph graph;                        // Each node names its device in full.
  std::vector<std::string> requests;  // What each node asked for.
  std::vector<int> devices;
  int64_t version = -1;
};

// "node" for "node:0"; any other name as it is.
std::string_view ShortTensorName(std::string_view name);

// The graph in which the readers of each second tensor, and the cut's fetches, read the first.
absl::StatusOr<Graph> Reconnect(const Graph& graph,
                                std::span<const std::pair<std::string, std::string>> connections,
                                std::vector<std::string>& fetches);

}  // namespace muster::cluster::internal
