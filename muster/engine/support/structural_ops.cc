#include "muster/engine/support/structural_ops.h"

#include <algorithm>
#include <array>
#include <utility>

#include "muster/engine/internal/raised_loop.h"
#include "muster/engine/support/kernel_access.h"

namespace muster::internal {
namespace {

constexpr std::array<std::string_view, 6> kIdentities = {
    "Identity",        "LoopCond", "PlaceholderWithDefault",
    "PreventGradient", "Snapshot", "StopGradient"};

absl::Status PassThrough(KernelContext& context) {
  for (int i = 0; i < context.num_inputs(); ++i) context.SetOutput(i, context.TakeInput(i));
  return absl::OkStatus();
}

absl::Status DoNothing(KernelContext& /*context*/) { return absl::OkStatus(); }

absl::StatusOr<Kernel> MakeConst(NodeInfo& node) {
  return [value = node.Get<Tensor>("value")](KernelContext& context) {
    context.SetOutput(0, value);
    return absl::OkStatus();
  };
}

absl::Status NotFed(KernelContext& /*context*/) {
  return InvalidArgument("a result depends on a placeholder that is not fed");
}

// The compiler replaces these ops wherever they are well formed.
absl::StatusOr<Kernel> Unexpected(NodeInfo& /*node*/) {
  return InvalidArgument("the node is out of place");
}

absl::StatusOr<Kernel> MissingCallee(NodeInfo& node) {
  return InvalidArgument("the graph has no function ", Quote(node.Get<FunctionName>("f").name));
}

absl::Status Switch(KernelContext& context) {
  const Tensor& predicate = context.input(1);
  if (predicate.dtype() != DType::kBool || predicate.rank() != 0) {
    return InvalidArgument("the predicate must be a bool scalar, but is ", predicate.TypeString());
  }
  const int output = predicate.scalar<bool>() ? 1 : 0;
  context.SetOutput(output, context.TakeInput(0));
  return absl::OkStatus();
}

absl::Status SwitchN(KernelContext& context) {
  const Tensor& index = context.input(1);
  if (index.dtype() != DType::kInt32 || index.rank() != 0 || context.num_outputs() == 0) {
    return InvalidArgument("expected an int32 scalar and an output, but got ", index.TypeString());
  }
  const int chosen = index.scalar<int32_t>();
  const int last = context.num_outputs() - 1;
  context.SetOutput(chosen < 0 || chosen > last ? last : chosen, context.TakeInput(0));
  return absl::OkStatus();
}

absl::Status Merge(KernelContext& context) {
  for (int i = 0; i < context.num_inputs(); ++i) {
    if (!context.input(i).valid()) continue;
    context.SetOutput(0, context.TakeInput(i));
    if (context.wants_output(1)) context.SetOutput(1, Tensor::Scalar(i));
    break;
  }
  return absl::OkStatus();
}

// The body's arguments are the node's inputs and then the carried tensors. Its results are the
// carried tensors and then the exits. The loop ends when an iteration carries nothing on.
absl::Status RunLoop(const Loop& loop, KernelContext& context) {
  const int num_inputs = context.num_inputs();
  std::vector<Tensor> arguments(loop.body->num_arguments());
  std::vector<Tensor> results(loop.body->num_results());
  for (bool first = true, again = true; again; first = false) {
    for (int i = 0; i < num_inputs; ++i) {
      if (loop.invariant[i]) {
        arguments[i] = context.input(i);
      } else {
        arguments[i] = first ? context.TakeInput(i) : Tensor();
      }
    }
    MUSTER_RETURN_IF_ERROR(loop.body->Run(RunOf(context), arguments, results));
    again = false;
    for (int i = 0; i < loop.num_carried; ++i) {
      again = again || results[i].valid();
      arguments[num_inputs + i] = std::move(results[i]);
    }
    for (int i = 0; i < context.num_outputs(); ++i) {
      Tensor& exit = results[loop.num_carried + i];
      if (exit.valid()) context.SetOutput(i, std::move(exit));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Kernel> MakeLoop(NodeInfo& node) {
  return [loop = node.Get<Tensor>("loop").shared_object<Loop>()](KernelContext& context) {
    return RunLoop(*loop, context);
  };
}

}  // namespace

bool IsIdentity(std::string_view op) {
  return op == "IdentityN" || std::ranges::find(kIdentities, op) != kIdentities.end();
}

void AddStructuralOps(OpTable& ops) {
  // These change nothing, but must be neither folded nor merged.
  constexpr OpTraits kRoutes = {.effect = OpEffect::kReadOnly, .duration = OpDuration::kBrief};
  constexpr OpTraits kLoops = {.effect = OpEffect::kReadOnly, .duration = OpDuration::kUnbounded};
  for (const std::string_view name : kIdentities) {
    ops.Add(std::string(name), "input -> output", PassThrough);
  }
  ops.Add("IdentityN", "input*T -> output*T", PassThrough);
  ops.Add("NoOp", "->", DoNothing);
  ops.Add("Const", "-> output", MakeConst);
  ops.Add("Placeholder", "-> output", NotFed, kRoutes);
  ops.Add("_Arg", "-> output", NotFed, kRoutes);
  ops.Add("_Retval", "input ->", DoNothing);
  ops.Add("PartitionedCall", "args* -> output*Tout", MissingCallee, OpEffect::kReadOnly);
  ops.Add("StatefulPartitionedCall", "args* -> output*Tout", MissingCallee, OpEffect::kControl);

  ops.Add("ControlTrigger", "->", DoNothing, OpEffect::kControl);
  ops.Add("Switch", "data, pred -> output_false, output_true", Switch, kRoutes);
  ops.Add("_SwitchN", "data, output_index -> outputs*num_outs", SwitchN, kRoutes);
  ops.Add("Merge", "inputs* -> output, value_index", Merge, kRoutes);
  for (const char* name : {"Enter", "Exit", "NextIteration"}) {
    ops.Add(name, "data -> output", Unexpected, kLoops);
  }
  ops.Add(std::string(kLoopOp), "inputs* -> outputs*", MakeLoop,
          {.effect = OpEffect::kControl, .duration = OpDuration::kUnbounded});
}

}  // namespace muster::internal
