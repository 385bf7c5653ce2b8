#pragma once

#include "absl/status/status.h"
#include "muster/engine/op_table.h"
#include "muster/engine/support/flow_graph.h"

namespace muster::internal {

// A leaf's initializer is a group of assignments and table imports, with no order among them. But
// one may need another, as when a variable starts from another variable's value. This makes each
// node that uses a variable or a table wait for the node that initialises it.
absl::Status OrderInitializers(FlowGraph& graph, const OpTable& ops);

}  // namespace muster::internal
