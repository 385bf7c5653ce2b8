// The composing executor: passes/ plans the passes, and each is divided into ranges of clients,
// which run on its children.
#pragma once

#include <memory>
#include <vector>

#include "muster/executors/composing/pool_state.h"

namespace muster::internal {

// Fails with INVALID_ARGUMENT for an empty list, a null executor, a repeated name or a bad option.
absl::StatusOr<Children> ToChildren(const std::vector<Worker>& workers, const FaultOptions& faults,
                                    const std::shared_ptr<Scheduler>& scheduler);

// Its runner of passes.
std::shared_ptr<PassRunner> MakeComposingRunner(Children children, PoolSettings settings);

}  // namespace muster::internal
