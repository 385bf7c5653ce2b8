#pragma once

#include <optional>

#include "muster/executors/executor.h"

namespace muster::internal {

// Calls any function on this thread. Its lambdas, blocks and references are evaluated as the lambda
// executor does, and `below` is called for its leaves and intrinsics. Never throws.
absl::StatusOr<Value> CallDirectly(DirectCaller& below, const Value& function,
                                   std::optional<Value> argument, const RandomKey& key,
                                   const CancelToken& cancel);

}  // namespace muster::internal
