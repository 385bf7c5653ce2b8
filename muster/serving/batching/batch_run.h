#pragma once

#include <cstdint>
#include <vector>

#include "muster/serving/internal/implementation.h"

namespace muster::serving::internal {

// Runs a function on a batch, which stacks the tuples of arguments of `rows` calls, and gives each
// row's result. A batch that could not be stacked fails them all.
//
// A batch that is not full runs as the function's policy says. If that is by padding, a batch that
// fails is tried again in halves, until each row at fault fails alone, with an error that holds
// nothing of the others.
std::vector<absl::StatusOr<Value>> RunBatch(const Implementation& function,
                                            absl::StatusOr<Value> batch, int64_t rows,
                                            const RandomKey& key, const CancelToken& cancel);

}  // namespace muster::serving::internal
