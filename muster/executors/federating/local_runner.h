#pragma once

#include <memory>

#include "muster/executors/layers.h"
#include "muster/executors/passes/pass.h"

namespace muster::internal {

// Runs passes on this process's threads, with `clients` for the calls. `options.scheduler` is set.
std::shared_ptr<PassRunner> MakeLocalRunner(std::shared_ptr<Executor> clients,
                                            FederatingOptions options);

}  // namespace muster::internal
