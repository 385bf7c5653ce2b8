#pragma once

#include "muster/engine/support/flow_graph.h"

namespace muster::internal {

// A lowering that keeps each product from being fused with what follows it, which rounds otherwise.
// A graph then gives the same bits wherever it is cut.
absl::Status KeepProductsPlain(FlowGraph& graph);

}  // namespace muster::internal
