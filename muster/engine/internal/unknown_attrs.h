#pragma once

#include "absl/status/status.h"
#include "muster/values/graph.h"

namespace muster::internal {

// Fails with UNIMPLEMENTED if a node of a standard op has an attribute that Muster does not know.
// A later TensorFlow may have added it to change the op's result, and a kernel would ignore it.
// Ops that are not standard may have any attributes.
absl::Status RefuseUnknownAttrs(const Node& node);

}  // namespace muster::internal
