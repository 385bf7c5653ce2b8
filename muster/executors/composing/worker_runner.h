#pragma once

#include <memory>

#include "muster/base/scheduler.h"
#include "muster/executors/support/passes/pass.h"

namespace muster::internal {

// Runs passes on any executor. If a probe shows that it has no federating or composing executor, it
// gets a lambda and a federating executor above it, which run here on `scheduler`.
std::shared_ptr<PassRunner> MakeWorkerRunner(std::shared_ptr<Executor> executor,
                                             std::shared_ptr<Scheduler> scheduler);

}  // namespace muster::internal
