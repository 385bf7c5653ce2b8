#pragma once

#include <memory>
#include <vector>

#include "muster/executors/passes/planner.h"

namespace muster::internal {

// Makes one cell that runs all these sinks in a pass, once their operands exist, and defines each
// sink's result from it. A fold's result is its state, and any other's is the value at the clients.
// The caller holds the context's lock.
void DefinePass(const std::shared_ptr<PassContext>& context, std::vector<PendingSink> sinks);

}  // namespace muster::internal
