// A static step that runs for groups of clients.
#pragma once

#include <memory>
#include <vector>

#include "muster/engine/support/accelerator.h"
#include "muster/gpu/running/memory.h"

namespace muster::gpu {

// As Accelerator::Load. A group whose intermediate values would take more than
// `most_workspace_bytes` runs in several parts.
absl::StatusOr<std::shared_ptr<internal::DeviceStep>> LoadGroupStep(
    std::shared_ptr<const internal::StaticStep> step, std::vector<int> replaced,
    internal::Engine& engine, std::shared_ptr<Memory> memory, size_t most_workspace_bytes);

}  // namespace muster::gpu
