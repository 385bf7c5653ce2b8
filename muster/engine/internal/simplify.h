#pragma once

#include "muster/engine/internal/compiler.h"

namespace muster::internal {

// Drops identities and needless control edges, folds small constants, and merges equal pure nodes.
// The graph is acyclic, and tidy before and after.
absl::Status Simplify(FlowGraph& graph, Compiler& compiler);

}  // namespace muster::internal
