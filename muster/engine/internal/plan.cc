#include "muster/engine/internal/plan.h"

#include <algorithm>
#include <utility>

#include "absl/container/fixed_array.h"
#include "muster/engine/internal/compiler.h"
#include "muster/engine/internal/limits.h"
#include "muster/engine/internal/shared_state.h"

namespace muster::internal {
namespace {

void Release(Tensor& slot) {
  if (slot.valid()) [[maybe_unused]]
    const Tensor released(std::move(slot));
}

absl::Status RunKernel(const Kernel& kernel, KernelContext& context) {
  try {
    return kernel(context);
  } catch (...) {
    return StatusFromCurrentException();
  }
}

}  // namespace

absl::Status Plan::Run(RunContext& run, std::span<Tensor> arguments,
                       std::span<Tensor> results) const {
  if (arguments.size() != argument_slots_.size() || results.size() != results_.size()) {
    return InvalidArgument("a function of ", argument_slots_.size(), " arguments and ",
                           results_.size(), " results was called with ", arguments.size(), " and ",
                           results.size());
  }
  if (run.depth >= kMaxCallDepth) {
    return ResourceExhausted("functions run inside one another deeper than ", kMaxCallDepth);
  }
  if (run.cancel.cancelled()) return run.cancel.status();

  constexpr size_t kSlotsOnStack = 48;
  absl::FixedArray<Tensor, kSlotsOnStack> slots(num_slots_);
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (argument_slots_[i] < 0) {
      Release(arguments[i]);
    } else {
      slots[argument_slots_[i]] = std::move(arguments[i]);
    }
  }

  const bool held_shared = run.holds_shared;
  ++run.depth;
  absl::Status status = Execute(run, slots.data());
  --run.depth;
  HoldSharedState(run, held_shared);
  if (!status.ok()) return status;

  for (size_t i = 0; i < results.size(); ++i) {
    const Operand& result = results_[i];
    if (result.last_use) {
      results[i] = std::move(slots[result.slot]);
    } else {
      results[i] = result.constant != nullptr ? *result.constant : slots[result.slot];
    }
    if (!results[i].valid() && !results_optional_) {
      return InvalidArgument("result ", i, " lies on a branch that was not taken");
    }
  }
  return absl::OkStatus();
}

absl::Status Plan::Execute(RunContext& run, Tensor* slots) const {
  const auto is_filled = [&](int32_t slot) { return slot < 0 || slots[slot].valid(); };
  for (const Instruction& instruction : instructions_) {
    if (std::ranges::all_of(Slots(instruction.guards), is_filled)) {
      if (run.cancel.cancelled()) [[unlikely]]
        return run.cancel.status();
      HoldSharedState(run, instruction.stateful);
      const std::span outputs = Slots(instruction.outputs);
      KernelContext context(slots,
                            {operands_.data() + instruction.inputs.first, instruction.inputs.count},
                            outputs, run);
      absl::Status status = RunKernel(instruction.kernel, context);
      if (status.ok() && !instruction.outputs_optional &&
          !std::ranges::all_of(outputs, is_filled)) {
        status = absl::InternalError("the kernel left an output unset");
      }
      if (!status.ok()) [[unlikely]] {
        if (run.cancel.cancelled()) return run.cancel.status();
        const Label& label = labels_[&instruction - instructions_.data()];
        return AtNode(status, label.op, label.node);
      }
      if (instruction.token >= 0) slots[instruction.token] = Tensor::Scalar(true);
    }
    for (const int32_t slot : Slots(instruction.releases)) Release(slots[slot]);
  }
  return absl::OkStatus();
}

size_t Plan::MemorySize() const {
  constexpr size_t kKernelBytes = 256;
  size_t total = sizeof(Plan) + operands_.size() * sizeof(Operand) +
                 instructions_.size() * (sizeof(Instruction) + sizeof(Label) + kKernelBytes);
  // A large constant is shared with the graph, which is counted too; only a folded one is ours.
  constexpr size_t kLargestFolded = size_t{256} << 10;
  for (const Tensor& constant : constants_)
    total += std::min(constant.MemorySize(), kLargestFolded);
  return total;
}

std::vector<std::string> Plan::Ops() const {
  std::vector<std::string> ops;
  ops.reserve(labels_.size());
  for (const Label& label : labels_) ops.push_back(label.op);
  return ops;
}

}  // namespace muster::internal
