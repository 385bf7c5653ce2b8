#pragma once

#include "muster/engine/op_table.h"
#include "muster/engine/support/flow_graph.h"

namespace muster::internal {

// A Keras model's leaf gives each variable a random first value, and then overwrites it with the
// server's weights. This turns each assignment of `initializer` into a NoOp if nothing can read
// what it stores: `main`, which runs next, assigns to the variable before every other use. Nothing
// else may see the variables. An assignment of `main` that compared its value's shape with the
// first value's now compares it with the variable's declared shape. Both graphs must be tidy, and
// come from `source`. Gives whether any assignment was removed.
bool RemoveDeadStores(FlowGraph& initializer, FlowGraph& main, const Graph& source,
                      const OpTable& ops);

}  // namespace muster::internal
