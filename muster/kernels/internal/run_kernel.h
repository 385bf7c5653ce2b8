#pragma once

#include <numeric>
#include <span>
#include <vector>

#include "muster/engine/kernel.h"

namespace muster::internal {

// Runs one kernel from inside another. It has these inputs, and all its outputs are wanted.
inline absl::StatusOr<std::vector<Tensor>> RunKernel(const Kernel& kernel,
                                                     std::span<const Tensor> inputs,
                                                     int num_outputs, RunContext& run) {
  std::vector<Operand> operands;
  for (const Tensor& input : inputs) operands.push_back({.constant = &input});
  std::vector<Tensor> outputs(num_outputs);
  std::vector<int32_t> slots(num_outputs);
  std::iota(slots.begin(), slots.end(), 0);
  KernelContext context(outputs.data(), operands, slots, run);
  MUSTER_RETURN_IF_ERROR(kernel(context));
  return outputs;
}

}  // namespace muster::internal
