#include "muster/engine/support/plan.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "absl/container/fixed_array.h"
#include "muster/base/limits.h"
#include "muster/base/support/mix.h"
#include "muster/base/support/subnormals.h"
#include "muster/base/support/system/memory_limit.h"
#include "muster/base/support/timeline.h"
#include "muster/engine/internal/compiler.h"
#include "muster/engine/internal/specialization.h"
#include "muster/engine/support/kernel_access.h"
#include "muster/engine/support/shared_state.h"

namespace muster::internal {
namespace {

// Cheaper than assigning an empty tensor, and it is done for nearly every slot.
void Release(Tensor& slot) {
  if (!slot.valid()) return;
  std::destroy_at(&slot);
  new (&slot) Tensor;
}

absl::Status CallKernel(const Kernel& kernel, KernelContext& context) {
  try {
    return kernel(context);
  } catch (...) {
    return StatusFromCurrentException();
  }
}

[[gnu::noinline]] absl::Status RunTraced(const Kernel& kernel, KernelContext& context,
                                         const auto& label) {
  const OpSpan span(label.op, label.node);
  return CallKernel(kernel, context);
}

}  // namespace

absl::Status Plan::Run(RunContext& run, std::span<Tensor> arguments,
                       std::span<Tensor> results) const {
  if (arguments.size() != argument_slots_.size() || results.size() != results_.size()) {
    return InvalidArgument("a function of ", argument_slots_.size(), " arguments and ",
                           results_.size(), " results was called with ", arguments.size(), " and ",
                           results.size());
  }
  if (run.depth >= GetLimits().max_call_depth) {
    return ResourceExhausted("functions run inside one another deeper than ",
                             GetLimits().max_call_depth, " (max-call-depth)");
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

  const FlushSubnormals flush;
  const bool held_shared = run.holds_shared;
  ++run.depth;
  const auto execute = [&] { return Execute(run, slots.data()); };
  // The outermost plan sets the memory limit, which then covers those inside it.
  absl::Status status = run.depth > 1 ? execute() : UnderMemoryLimit(execute);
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

[[gnu::always_inline]] inline absl::Status Plan::ExecuteOne(const Instruction& instruction,
                                                            const Operand* inputs, RunContext& run,
                                                            Tensor* slots) const {
  const auto are_filled = [&](Range range) {
    for (const int32_t slot : Slots(range)) {
      if (slot >= 0 && !slots[slot].valid()) return false;
    }
    return true;
  };
  if (!are_filled(instruction.guards)) return absl::OkStatus();
  if (run.cancel.cancelled()) [[unlikely]]
    return run.cancel.status();
  HoldSharedState(run, instruction.stateful);
  KernelContext context =
      KernelAccess::MakeContext(slots, {inputs, instruction.inputs.count},
                                Slots(instruction.outputs), run, !instruction.stateful);
  const uint64_t caller = run.node;
  if (instruction.stateful) run.node = Mix(caller, instruction.name_hash);
  absl::Status status =
      Timeline::AnyExists()
          ? RunTraced(instruction.kernel, context, labels_[&instruction - instructions_.data()])
          : CallKernel(instruction.kernel, context);
  run.node = caller;
  if (status.ok() && !instruction.outputs_optional && !are_filled(instruction.outputs)) {
    status = absl::InternalError("the kernel left an output unset");
  }
  if (!status.ok()) [[unlikely]] {
    if (run.cancel.cancelled()) return run.cancel.status();
    const Label& label = labels_[&instruction - instructions_.data()];
    return AtNode(status, label.op, label.node);
  }
  if (instruction.token >= 0) slots[instruction.token] = Tensor::Scalar(true);
  return absl::OkStatus();
}

inline void Plan::ReleaseInputs(const Instruction& instruction, Tensor* slots) const {
  for (const int32_t slot : Slots(instruction.releases)) Release(slots[slot]);
}

absl::Status Plan::Execute(RunContext& run, Tensor* slots) const try {
  if (!specializations_) return ExecuteFrom(0, run, slots);
  // The arguments that the plan reads are in the first slots.
  const auto is_read = [](int32_t slot) { return slot >= 0; };
  const std::span<const Tensor> arguments(slots, std::ranges::count_if(argument_slots_, is_read));
  if (const Specialization* const found = specializations_->Find(arguments)) {
    return ExecuteSpecialized(*found, run, slots);
  }
  if (specializations_->full()) return ExecuteFrom(0, run, slots);
  std::vector<TensorSpec> key = SpecsOf(arguments);
  Specializer specializer(*this);
  for (size_t i = 0; i < instructions_.size(); ++i) {
    const Instruction& next = instructions_[i];
    specializer.Before(i, slots);
    MUSTER_RETURN_IF_ERROR(ExecuteOne(next, operands_.data() + next.inputs.first, run, slots));
    specializer.After(i, slots);
    ReleaseInputs(next, slots);
  }
  specializations_->Add(std::move(key), std::move(specializer).Finish());
  return absl::OkStatus();
} catch (...) {
  return StatusFromCurrentException();
}

absl::Status Plan::ExecuteFrom(size_t first, RunContext& run, Tensor* slots) const {
  for (const Instruction& next : std::span(instructions_).subspan(first)) {
    MUSTER_RETURN_IF_ERROR(ExecuteOne(next, operands_.data() + next.inputs.first, run, slots));
    ReleaseInputs(next, slots);
  }
  return absl::OkStatus();
}

absl::Status Plan::ExecuteSpecialized(const Specialization& specialization, RunContext& run,
                                      Tensor* slots) const {
  for (const Specialization::Action& action : specialization.actions()) {
    const Instruction& next = instructions_[action.instruction];
    if (action.first_spec < 0) {
      MUSTER_RETURN_IF_ERROR(ExecuteOne(next, specialization.OperandsOf(action), run, slots));
    } else if (!specialization.CheckHolds(action, next.inputs.count, slots)) {
      specialization.Restore(action.instruction, slots);
      return ExecuteFrom(action.instruction, run, slots);
    }
    ReleaseInputs(next, slots);
  }
  specialization.Restore(instructions_.size(), slots);
  return absl::OkStatus();
}

size_t Plan::MemorySize() const {
  constexpr size_t kKernelBytes = 256;
  size_t total = sizeof(Plan) + operands_.size() * sizeof(Operand) +
                 instructions_.size() * (sizeof(Instruction) + sizeof(Label) + kKernelBytes);
  if (specializations_) total += sizeof(Specializations) + specializations_->budget_bytes();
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
