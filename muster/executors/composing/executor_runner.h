#pragma once

#include <memory>

#include "muster/executors/support/passes/pass.h"

namespace muster::internal {

// Has an executor run each pass, as one ordinary call. Functions and broadcast values are created
// there once, and found again by their content: a function for 32 passes after its last use, and
// anything else for two. A resident value (values/support/resident.h) stays until the first pass
// after its owner has gone. A failure forgets them all, so they are sent again.
std::shared_ptr<PassRunner> MakeExecutorRunner(std::shared_ptr<Executor> executor);

}  // namespace muster::internal
