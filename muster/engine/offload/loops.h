// Clients' loops over their datasets, run side by side.
#pragma once

#include <cstdint>
#include <span>

#include "muster/engine/support/accelerator.h"
#include "muster/engine/support/offload.h"

namespace muster::internal {

struct StepCounts {
  int64_t device = 0;
  int64_t cpu = 0;
};

// Runs each loop to its end or its failure, and marks it as done. Never throws.
StepCounts RunTogether(Accelerator& device, std::span<ClientLoop* const> loops,
                       bool parallel_reads);

// The error that DeviceStep::Call::failed_check stands for, if any. It leaves that on the host.
absl::Status ReadFailedCheck(const DeviceStep& step, Tensor& failed_check);

}  // namespace muster::internal
