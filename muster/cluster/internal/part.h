// What one task is told of a step.
//
// A step is split into segments. Each runs on one device, as one plan, once all its inputs are
// there, and the graph of segments has no cycle. So no plan ever waits for a tensor, and no order
// of arrival can deadlock.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "muster/cluster/internal/lower_layers.h"
#include "muster/engine/support/engine.h"
#include "muster/values/graph.h"

namespace muster::cluster::internal {

// A wire carries one tensor a step, out of a segment or from the driver. The first starts the
// segments that have no other input, and the feeds come next.
using Wire = int64_t;
inline constexpr Wire kStartWire = 0;
inline constexpr Wire kFirstFeedWire = 1;

// The attribute of a node that runs on the named device, though its segment is on another.
inline constexpr std::string_view kHomeAttr = "_home";

struct Segment {
  struct Output {
    Wire wire = 0;
    // The other members that read it, and the master if it is fetched.
    std::vector<int64_t> members;
    bool leaves_device = false;
  };

  int device = 0;  // Among those of its task.
  Graph graph;     // Inlined and lowered.
  GraphCut cut;
  std::vector<Wire> inputs;     // One for each of the cut's feeds.
  std::vector<Output> outputs;  // One for each of its fetches.
};

struct Part {
  std::vector<Segment> segments;
  // Whether the step has branches, on which a wire may carry no tensor.
  bool has_branches = false;
  bool traced = false;
};

}  // namespace muster::cluster::internal
