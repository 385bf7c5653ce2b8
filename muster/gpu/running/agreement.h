// The check of a newly compiled step against the CPU.
#pragma once

#include <span>

#include "muster/engine/support/static_step.h"
#include "muster/gpu/drivers/driver.h"

namespace muster::gpu {

// Runs the step on the CPU, with the draws that `run` would make next, and compares the results
// with the device's. All tensors are in host memory. Fails with INTERNAL, naming the result, if one
// differs by more than the precision explains.
//
// `replaced` is as for Accelerator::Load. Gives false, having compared nothing, if the step fails
// on the CPU for these arguments.
absl::StatusOr<bool> CheckAgainstCpu(const internal::StaticStep& step,
                                     std::span<const int> replaced, const internal::RunContext& run,
                                     std::span<const Tensor> arguments,
                                     std::span<const Tensor> device_results, Precision precision);

}  // namespace muster::gpu
