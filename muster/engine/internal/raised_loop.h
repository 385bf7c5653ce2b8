#pragma once

#include <memory>
#include <vector>

#include "muster/engine/support/flow_graph.h"
#include "muster/engine/support/plan.h"

namespace muster::internal {

// What a node of kLoopOp runs.
struct Loop final : Object {
  std::shared_ptr<const Plan> body;
  // For each input: whether every iteration gets it, or only the first.
  std::vector<bool> invariant;
  int num_carried = 0;
};

// The body of that loop before it was optimised, which a static step unrolls. It is an attribute of
// its own, "body", so that a plan does not keep it.
struct LoopBody final : Object {
  FlowGraph graph;
};

}  // namespace muster::internal
