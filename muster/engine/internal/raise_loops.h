#pragma once

#include "muster/engine/internal/compiler.h"

namespace muster::internal {

// Replaces each lowered loop (a frame of Enter, Merge, Switch, NextIteration and Exit) with one
// node that runs a plan of the frame's nodes once an iteration. The graph is tidy before and after,
// and has no cycle afterwards.
absl::Status RaiseLoops(FlowGraph& graph, Compiler& compiler);

}  // namespace muster::internal
