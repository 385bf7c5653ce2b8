#pragma once

#include "absl/status/status.h"
#include "muster/engine/internal/flow_graph.h"

namespace muster::internal {

// In TensorFlow 1's graphs a variable travels as a reference, which any op may read as a tensor.
// Here a reference is a variable's handle, so this puts a ReadVariableOp before each such reader.
absl::Status LowerReferences(FlowGraph& graph);

}  // namespace muster::internal
