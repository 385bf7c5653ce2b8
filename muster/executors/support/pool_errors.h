// Errors that tell a pool how to treat a failed range. By default the pool counts the worker as
// lost, and charges the range one of its tries. Each kind is a payload on the status.
#pragma once

#include <string_view>

#include "absl/status/status.h"

namespace muster::internal {

// The UNAVAILABLE with which a worker that is stopping returns work. It says nothing against the
// work, so a pool does not count it as a try.
absl::Status HandedBack();
bool IsHandedBack(const absl::Status& status);

// The UNAVAILABLE with which a coordinator returns work that it has no worker for. It is not a try
// either, but the time for which the pool waits for a worker keeps running.
absl::Status Refusal(std::string_view reason);
bool IsRefusal(const absl::Status& status);

// Marks an error of a remote call that arose at the caller's end, as when the caller has no memory
// for the reply. It says nothing against the worker, and another worker would do no better, so a
// pool fails the call with it. OK stays OK.
absl::Status OwnFailure(absl::Status status);
bool IsOwnFailure(const absl::Status& status);

// The same error without that mark, for sending to another process, where it did not arise.
absl::Status WithoutOwnFailureMark(absl::Status status);

}  // namespace muster::internal
