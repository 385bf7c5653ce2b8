#pragma once

#include "muster/engine/op_table.h"
#include "muster/engine/support/engine.h"

namespace muster::internal {

// Fails with UNIMPLEMENTED if the cut, or a function that it uses, needs ops that the table lacks.
// Names them all, with a remedy where one is known.
absl::Status RefuseUnknownOps(const Graph& graph, const GraphCut& cut, const OpTable& ops);

}  // namespace muster::internal
