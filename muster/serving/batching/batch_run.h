#pragma once

#include <span>
#include <vector>

#include "muster/serving/batching/rows.h"
#include "muster/serving/internal/implementation.h"

namespace muster::serving::internal {

// Runs a function on a batch, which joins the tuples of arguments of calls with these shares, and
// gives each call's result. A batch that could not be joined fails them all.
//
// A batch that is not full runs as the function's policy says. If that is by padding, a batch that
// fails is tried again in halves, until each row at fault fails alone, with an error that holds
// nothing of the others. A slice fails as the first such row in it does.
std::vector<absl::StatusOr<Value>> RunBatch(const Implementation& function,
                                            absl::StatusOr<Value> batch,
                                            std::span<const Share> shares, const RandomKey& key,
                                            const CancelToken& cancel);

}  // namespace muster::serving::internal
