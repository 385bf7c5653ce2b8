// The federating executor: passes/ plans the passes, and they run on this process's threads.
#pragma once

#include <memory>

#include "muster/executors/layers.h"
#include "muster/executors/support/passes/pass.h"

namespace muster::internal {

// Its runner of passes, which makes the clients' calls on `clients`. `options.scheduler` is set.
std::shared_ptr<PassRunner> MakeLocalRunner(std::shared_ptr<Executor> clients,
                                            FederatingOptions options);

}  // namespace muster::internal
