#pragma once

#include "absl/status/status.h"

namespace muster::internal {

// FAILED_PRECONDITION in a process that was forked after Muster started its threads. Work that is
// posted there would never run.
absl::Status CheckNotForked();

}  // namespace muster::internal
