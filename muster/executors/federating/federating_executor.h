// The federating executor: passes/ plans the passes, and they run on this process's threads.
#pragma once

#include <memory>

#include "muster/executors/layers.h"
#include "muster/executors/support/passes/pass.h"

namespace muster::internal {

// Its runner of passes, which makes the clients' calls on `clients`. `options.scheduler` is set.
// `device` is that of the clients' engine, if they are to run on it in groups. No layer of a user's
// may then be among `clients`, since it would see tensors that are not in host memory.
std::shared_ptr<PassRunner> MakeLocalRunner(std::shared_ptr<Executor> clients,
                                            FederatingOptions options,
                                            std::shared_ptr<Accelerator> device = nullptr);

}  // namespace muster::internal
