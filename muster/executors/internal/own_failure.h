#pragma once

#include "absl/status/status.h"

namespace muster::internal {

// Marks an error of a remote call that arose at the caller's end, as when the caller has no memory
// for the reply. It says nothing against the worker, and another worker would do no better, so a
// pool fails the call with it. OK stays OK.
absl::Status OwnFailure(absl::Status status);
bool IsOwnFailure(const absl::Status& status);

// The same error for another process, whose own it is not.
absl::Status WithoutOwnFailureMark(absl::Status status);

}  // namespace muster::internal
