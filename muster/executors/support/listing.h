// Reads a sequence whole, for a peer that takes only lists.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/base/cancellation.h"
#include "muster/engine/engine_options.h"
#include "muster/values/value.h"

namespace muster::internal {

struct ListingBudget {
  int64_t elements;  // Of each sequence.
  size_t bytes;      // Of all that share the budget. Listing uses them up.
};

// Fails with RESOURCE_EXHAUSTED beyond the budget: at once, if the sequence's length is known.
absl::StatusOr<std::vector<Value>> ListElements(const Sequence& sequence, ListingBudget& budget,
                                                const CancelToken& cancel, EngineOptions engine);

}  // namespace muster::internal
