#pragma once

#include <memory>

#include "muster/executors/layers.h"
#include "muster/executors/passes/pass.h"

namespace muster::internal {

// The federating and the composing executor are this one, with different runners of passes.
std::shared_ptr<Executor> MakePassExecutor(std::shared_ptr<Executor> server,
                                           std::shared_ptr<PassRunner> runner,
                                           FederatingOptions options);

}  // namespace muster::internal
