#pragma once

#include <memory>

#include "muster/executors/internal/cell.h"
#include "muster/executors/layers.h"
#include "muster/executors/support/passes/pass.h"

namespace muster::internal {

// What the federating and composing executors have in common: it tracks placements, turns federated
// intrinsics into recipes and sinks, and plans the passes. The two differ in their `runner`.
// With `count_clients`, that gives the number of clients in place of the options (see ClientCount).
std::shared_ptr<Executor> MakePassExecutor(std::shared_ptr<Executor> server,
                                           std::shared_ptr<PassRunner> runner,
                                           FederatingOptions options,
                                           Cell::Work count_clients = nullptr);

}  // namespace muster::internal
