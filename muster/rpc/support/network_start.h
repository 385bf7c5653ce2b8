#pragma once

#include "absl/status/status.h"

namespace muster::internal {

// Call it before the first use of gRPC, which aborts if it cannot open its descriptors and hangs if
// it cannot start its threads. Fails with RESOURCE_EXHAUSTED, naming the limit that is too low.
// Once it has passed it checks nothing more.
absl::Status CheckRoomForNetwork();

}  // namespace muster::internal
