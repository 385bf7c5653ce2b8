#pragma once

#include <span>
#include <vector>

#include "muster/serving/internal/implementation.h"

namespace muster::serving::internal {

// Runs a function on a batch, each of whose rows is the tuple of one call's arguments, and gives
// each row's result.
//
// A batch that is not full runs with the rows that it has. Only a repeatable function that can run
// short is ever tried twice: with padding that is shown to change nothing, if its graph insists on
// the full size; and in halves, so that only the rows that make it fail do.
std::vector<absl::StatusOr<Value>> RunBatch(const Implementation& function,
                                            std::span<const Value* const> rows,
                                            const RandomKey& key, const CancelToken& cancel);

}  // namespace muster::serving::internal
