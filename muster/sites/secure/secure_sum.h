// The coordinator's side of a pass that has masked sinks.
#pragma once

#include <cstddef>
#include <set>
#include <vector>

#include "muster/privacy/support/masking/protocol.h"
#include "muster/sites/coordinator/cohort.h"
#include "muster/sites/secure/masked_sinks.h"

namespace muster::internal {

// Takes the sites through the four requests that follow the pass, and sets the results of the
// masked sinks. `keys` has those of each site that is not left out. It gives the sites that are in
// the sums. The pass is never run again: a site that drops out is made up for from shares. Blocks.
absl::StatusOr<std::set<size_t>> RunSecureSum(const MaskedSinks& masked,
                                              std::vector<Advertisement> keys, SiteCohort& sites,
                                              std::vector<SinkResult>& results);

}  // namespace muster::internal
