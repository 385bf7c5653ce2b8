#pragma once

#include "absl/status/status.h"

namespace muster::internal {

// The UNAVAILABLE with which a worker that is stopping returns work. It says nothing against the
// work, so a pool does not count it as a try.
absl::Status HandedBack();
bool IsHandedBack(const absl::Status& status);

}  // namespace muster::internal
