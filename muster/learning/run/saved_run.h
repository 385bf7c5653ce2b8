// What a trainer puts in a checkpoint.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "muster/learning/checkpoint.h"
#include "muster/learning/summary.h"

namespace muster::internal {

struct SavedRun {
  Value server;  // As in round/server.h.
  std::vector<RoundSummary> history;
  Value attachment;
  // Each is the empty tuple if the run does not have it.
  Value client_states;  // Their index.
  Value arrivals;
  Value privacy;
};

Checkpoint ToCheckpoint(const SavedRun& run);

// SavedRun::privacy, which is needed before the type of the server's state is known.
Value PrivacyStateIn(const Checkpoint& checkpoint);

// Also reads what `muster train` 0.1 saved. Fails with FAILED_PRECONDITION for a later version or a
// model that is not finite, and with INVALID_ARGUMENT unless the server's state has this type.
absl::StatusOr<SavedRun> FromCheckpoint(const Checkpoint& checkpoint, const Type& server);

}  // namespace muster::internal
