// Branches and loops that call functions.

#include <algorithm>
#include <utility>

#include "absl/container/fixed_array.h"
#include "muster/engine/support/kernel_access.h"
#include "muster/engine/support/offload.h"
#include "muster/engine/support/plan.h"
#include "muster/kernels/control/control_ops.h"
#include "muster/kernels/support/arguments.h"
#include "muster/values/support/dispatch.h"

namespace muster::internal {
namespace {

using PlanPointer = std::shared_ptr<const Plan>;
using Tensors = absl::FixedArray<Tensor, 8>;

// A scalar is true unless it is zero or an empty string. Any other tensor is true unless it is
// empty. But where TensorFlow would lower the node to Switch and Merge, as it does for tf.cond and
// tf.while_loop, only a scalar will do.
absl::StatusOr<bool> IsTrue(const Tensor& condition, bool lowered) {
  if (lowered && condition.rank() > 0) return ExpectRank(condition, 0, "the condition");
  if (condition.rank() > 0) return condition.size() > 0;
  return Dispatch(
      kBools | kIntegers | kWideFloats | kStrings, condition.dtype(),
      [&]<typename T>() -> absl::StatusOr<bool> { return condition.scalar<T>() != T(); });
}

bool AsksForLowering(NodeInfo& node) { return node.Get("_lower_using_switch_merge", false); }

// Calls a branch with all inputs but the first.
absl::Status CallBranch(const Plan& branch, KernelContext& context) {
  Tensors arguments(context.num_inputs() - 1);
  for (int i = 1; i < context.num_inputs(); ++i) arguments[i - 1] = context.TakeInput(i);
  Tensors results(context.num_outputs());
  MUSTER_RETURN_IF_ERROR(branch.Run(RunOf(context), arguments, results));
  for (int i = 0; i < context.num_outputs(); ++i) context.SetOutput(i, std::move(results[i]));
  return absl::OkStatus();
}

absl::StatusOr<Kernel> MakeIf(NodeInfo& node) {
  MUSTER_ASSIGN_OR_RETURN(const PlanPointer then_branch, CompileFunction(node, "then_branch"));
  MUSTER_ASSIGN_OR_RETURN(const PlanPointer else_branch, CompileFunction(node, "else_branch"));
  return [=, lowered = AsksForLowering(node)](KernelContext& context) -> absl::Status {
    MUSTER_ASSIGN_OR_RETURN(const bool condition, IsTrue(context.input(0), lowered));
    return CallBranch(condition ? *then_branch : *else_branch, context);
  };
}

absl::StatusOr<Kernel> MakeCase(NodeInfo& node) {
  std::vector<PlanPointer> branches;
  for (const FunctionName& name : node.Get<std::vector<FunctionName>>("branches")) {
    MUSTER_ASSIGN_OR_RETURN(branches.emplace_back(), CompileFunction(node, name));
  }
  if (branches.empty()) return InvalidArgument("there are no branches");
  return [=](KernelContext& context) -> absl::Status {
    MUSTER_ASSIGN_OR_RETURN(const int32_t index,
                            ReadScalar<int32_t>(context.input(0), "the branch index"));
    const bool in_range = index >= 0 && index < std::ssize(branches);
    return CallBranch(in_range ? *branches[index] : *branches.back(), context);
  };
}

absl::Status RunWhile(const Plan& condition, const Plan& body, bool lowered,
                      KernelContext& context) {
  Tensors state(context.num_inputs());
  for (int i = 0; i < context.num_inputs(); ++i) state[i] = context.TakeInput(i);
  Tensors tested(state.size());
  while (true) {
    std::ranges::copy(state, tested.begin());
    Tensor verdict;
    MUSTER_RETURN_IF_ERROR(condition.Run(RunOf(context), tested, {&verdict, 1}));
    MUSTER_RETURN_IF_ERROR(BringToHost(verdict));
    MUSTER_ASSIGN_OR_RETURN(const bool again, IsTrue(verdict, lowered));
    if (!again) break;
    MUSTER_RETURN_IF_ERROR(body.Run(RunOf(context), state, state));
  }
  for (int i = 0; i < context.num_outputs(); ++i) context.SetOutput(i, std::move(state[i]));
  return absl::OkStatus();
}

absl::StatusOr<Kernel> MakeWhile(NodeInfo& node) {
  MUSTER_ASSIGN_OR_RETURN(const PlanPointer condition, CompileFunction(node, "cond"));
  MUSTER_ASSIGN_OR_RETURN(const PlanPointer body, CompileFunction(node, "body"));
  return [=, lowered = AsksForLowering(node)](KernelContext& context) {
    return RunWhile(*condition, *body, lowered, context);
  };
}

// Stands for an intermediate of the branch that was not taken, so nothing reads its value.
absl::StatusOr<Kernel> MakeFakeParam(NodeInfo& node) {
  const auto dtype = node.Get<DType>("dtype");
  Shape shape = node.Get<PartialShape>("shape").sizes();
  for (int64_t& size : shape) size = std::max<int64_t>(size, 0);
  return [=](KernelContext& context) {
    if (dtype == DType::kVariant) return SetResult(context, Tensor::Variant(nullptr));
    if (dtype == DType::kResource) return SetResult(context, Tensor::Resource(nullptr));
    return SetResult(context, Tensor::Zeros(dtype, shape));
  };
}

}  // namespace

void AddFunctionalOps(OpTable& ops) {
  constexpr OpEffect kStateful = OpEffect::kStateful;
  for (const std::string prefix : {"", "Stateless"}) {
    const OpEffect effect = prefix.empty() ? OpEffect::kControl : OpEffect::kReadOnly;
    ops.Add(prefix + "If", "cond, input* -> output*Tout", MakeIf, effect);
    ops.Add(prefix + "Case", "branch_index, input* -> output*Tout", MakeCase, effect);
    ops.Add(prefix + "While", "input*T -> output*T", MakeWhile,
            {.effect = effect, .duration = OpDuration::kUnbounded});
  }
  ops.Add("FakeParam", "-> output", MakeFakeParam, kStateful);
}

}  // namespace muster::internal
