// A slice whose rows go into two batches.
#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include "muster/serving/internal/served_function.h"

namespace muster::serving::internal {

// Moves the first `rows` rows of a slice, and the rest, into two calls, which become its `parts`.
// The slice is answered with their joined results. If one fails, the slice fails at once, and the
// other is withdrawn. It needs the function's lock.
std::pair<std::shared_ptr<Call>, std::shared_ptr<Call>> SplitCall(
    const std::shared_ptr<Call>& slice, int64_t rows);

}  // namespace muster::serving::internal
