#pragma once

#include <vector>

#include "muster/sites/coordinator.h"
#include "muster/sites/coordinator/cohort.h"

namespace muster::internal {

// Runs a pass at its sites, and gives the result of each sink. The pass has a sink, none of them is
// kKeep, and no step has a cache id. `caller` calls functions in this process. It blocks.
absl::StatusOr<std::vector<SinkResult>> RunPassAtSites(const Pass& pass, SiteCohort& sites,
                                                       const CoordinatorOptions& options,
                                                       DirectCaller& caller,
                                                       const CancelToken& cancel);

}  // namespace muster::internal
