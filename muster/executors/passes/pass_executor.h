#pragma once

#include <memory>

#include "muster/executors/layers.h"
#include "muster/executors/passes/pass.h"

namespace muster::internal {

// What the federating and composing executors have in common: it tracks placements, turns federated
// intrinsics into recipes and sinks, and plans the passes. The two differ in their `runner`.
std::shared_ptr<Executor> MakePassExecutor(std::shared_ptr<Executor> server,
                                           std::shared_ptr<PassRunner> runner,
                                           FederatingOptions options);

}  // namespace muster::internal
