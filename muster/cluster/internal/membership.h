#pragma once

#include <string>

#include "muster/cluster/internal/frames.h"
#include "muster/cluster/worker.h"

namespace muster::cluster::internal {

// The members of a new session of which this worker is the master, and whether it is isolated.
// `target` is the address by which the driver knows the worker.
absl::StatusOr<Hello> ChooseMembers(const WorkerOptions& worker, const SessionOptions& session,
                                    std::string_view target);

}  // namespace muster::cluster::internal
