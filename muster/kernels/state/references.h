// In TensorFlow 1's graphs a variable travels as a reference, which any op may read as a tensor.
#pragma once

#include <string_view>

#include "absl/status/status.h"
#include "muster/engine/support/flow_graph.h"

namespace muster::internal {

// How many references the op updates. They are its first inputs, and it gives the first back.
int CountUpdatedReferences(std::string_view op);

// Here a reference is a variable's handle, so this puts a ReadVariableOp before each other reader,
// and turns RefSwitch and its kind into the plain ops.
absl::Status LowerReferences(FlowGraph& graph);

}  // namespace muster::internal
