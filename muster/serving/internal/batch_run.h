#pragma once

#include <cstdint>
#include <vector>

#include "muster/serving/internal/implementation.h"

namespace muster::serving::internal {

// Runs a function on a batch, which stacks the tuples of arguments of `rows` calls, and gives each
// row's result. A batch that could not be stacked fails them all.
//
// A batch that is not full runs with the rows that it has. Only a repeatable function that can run
// short is ever tried twice: with padding that is shown to change nothing, if its graph insists on
// the full size; and in halves, so that only the rows that make it fail do.
std::vector<absl::StatusOr<Value>> RunBatch(const Implementation& function,
                                            absl::StatusOr<Value> batch, int64_t rows,
                                            const RandomKey& key, const CancelToken& cancel);

}  // namespace muster::serving::internal
