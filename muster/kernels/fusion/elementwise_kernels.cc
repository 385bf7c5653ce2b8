// The kernels of the nodes that FuseElementwise makes.
#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "absl/container/fixed_array.h"
#include "muster/engine/support/kernel_access.h"
#include "muster/engine/support/variable.h"
#include "muster/kernels/fusion/elementwise_chain.h"
#include "muster/kernels/fusion/elementwise_fusion.h"
#include "muster/kernels/fusion/elementwise_sweep.h"
#include "muster/kernels/math/finite.h"
#include "muster/kernels/support/arguments.h"

namespace muster::internal {
namespace {

using Operands = absl::FixedArray<Tensor, Chain::kMaxOperands>;

// Runs the kernel of a replaced node, which has two inputs, and gives its output, if it has one.
absl::StatusOr<Tensor> Delegate(const Kernel& kernel, const KernelContext& context, Tensor first,
                                Tensor second) {
  static constexpr std::array<Operand, 2> kInputs = {{{nullptr, 0, true}, {nullptr, 1, true}}};
  static constexpr std::array<int32_t, 1> kOutputs = {2};
  std::array<Tensor, 3> slots = {std::move(first), std::move(second)};
  KernelContext inner = KernelAccess::MakeContext(
      slots.data(), kInputs, std::span(kOutputs).first(context.num_outputs()), RunOf(context));
  MUSTER_RETURN_IF_ERROR(kernel(inner));
  return std::move(slots[2]);
}

// Gives a result shaped as `model`, in an operand that nothing else holds if there is one.
Tensor RunSweep(const Sweep& sweep, const Tensor& model, std::span<Tensor> operands,
                RunContext& run) {
  for (Tensor& operand : operands) {
    if (operand.valid() && operand.shape() == model.shape() && operand.unique()) {
      sweep.Run(run, operand.mutable_data<float>());
      return std::move(operand);
    }
  }
  Tensor out = Tensor::Like(model);
  sweep.Run(run, out.mutable_data<float>());
  return out;
}

absl::StatusOr<Tensor> Evaluate(const Chain& chain, std::span<Tensor> operands, RunContext& run) {
  const Sweep sweep(chain, operands);
  if (sweep.model() == nullptr) return chain.RunUnfused(operands);
  return RunSweep(sweep, *sweep.model(), operands, run);
}

absl::StatusOr<Kernel> MakeChain(NodeInfo& node) {
  MUSTER_ASSIGN_OR_RETURN(Chain chain, Chain::Read(node, node.num_inputs()));
  return Kernel([chain = std::move(chain)](KernelContext& context) {
    Operands operands(context.num_inputs());
    for (int i = 0; i < context.num_inputs(); ++i) operands[i] = context.TakeInput(i);
    return SetResult(context, Evaluate(chain, operands, RunOf(context)));
  });
}

struct AssignChain {
  absl::Status operator()(KernelContext& context) const {
    // The first is kept for the variable's old value.
    Operands all(context.num_inputs());
    for (int i = 1; i < context.num_inputs(); ++i) all[i] = context.TakeInput(i);
    auto* const variable = context.input(0).object<Variable>();
    if (variable != nullptr && TryUpdate(variable->value, all, RunOf(context))) {
      return absl::OkStatus();
    }
    MUSTER_ASSIGN_OR_RETURN(Tensor result,
                            Evaluate(value, std::span(all).subspan(1), RunOf(context)));
    return Delegate(assign, context, context.TakeInput(0), std::move(result)).status();
  }

  // Updates a float32 variable in one sweep, if it keeps its shape.
  bool TryUpdate(Tensor& target, std::span<Tensor> all, RunContext& run) const {
    if (target.dtype() != DType::kFloat32) return false;
    const std::span<Tensor> operands = update ? all : all.subspan(1);
    if (update) {
      // An update does not broadcast, so the rest of the chain must have the target's shape.
      const auto fits = [&](const Tensor& operand) { return operand.shape() == target.shape(); };
      if (std::ranges::none_of(all.subspan(1), fits)) return false;
      all[0] = target;
    }
    const Sweep sweep(update ? *update : value, operands);
    if (sweep.model() == nullptr || sweep.model()->shape() != target.shape()) {
      all[0] = Tensor();
      return false;
    }
    // Reads of the variable share its elements, which it keeps alive without them.
    for (Tensor& operand : operands) {
      if (operand.bytes() == target.bytes()) operand = Tensor();
    }
    if (target.unique()) {
      sweep.Run(run, target.mutable_data<float>());
    } else {
      target = RunSweep(sweep, target, operands, run);
    }
    return true;
  }

  Chain value;
  std::optional<Chain> update;  // For an assignment that combines the value with the old one.
  Kernel assign;
};

KernelFactory AssignChainFactory(KernelFactory make_assign, std::string_view combiner) {
  return
      [make_assign = std::move(make_assign), combiner](NodeInfo& node) -> absl::StatusOr<Kernel> {
        MUSTER_ASSIGN_OR_RETURN(Chain value, Chain::Read(node, node.num_inputs() - 1));
        AssignChain kernel{std::move(value)};
        if (!combiner.empty()) {
          MUSTER_ASSIGN_OR_RETURN(kernel.update,
                                  kernel.value.AppliedToTarget(std::string(combiner), node.name()));
        }
        MUSTER_ASSIGN_OR_RETURN(kernel.assign, make_assign(node));
        return Kernel(std::move(kernel));
      };
}

bool ListsEveryAxis(const Tensor& axes, int rank) {
  if (axes.dtype() != DType::kInt32 || axes.size() != rank) return false;
  for (int axis = 0; axis < rank; ++axis) {
    if (axes.data<int32_t>()[axis] != axis) return false;
  }
  return true;
}

KernelFactory AllFiniteFactory(KernelFactory make_all) {
  return [make_all = std::move(make_all)](NodeInfo& node) -> absl::StatusOr<Kernel> {
    MUSTER_ASSIGN_OR_RETURN(Kernel all, make_all(node));
    return Kernel([all = std::move(all), keep_dims = node.Get("keep_dims", false),
                   is_finite = FindUnaryOp("IsFinite")](KernelContext& context) {
      const Tensor& x = context.input(0);
      if (!keep_dims && x.dtype() == DType::kFloat32 &&
          ListsEveryAxis(context.input(1), x.rank())) {
        return SetResult(context, Tensor::Scalar(AreFinite(x.values<float>())));
      }
      MUSTER_ASSIGN_OR_RETURN(Tensor flags, Apply(*is_finite, x));
      return SetResult(context, Delegate(all, context, std::move(flags), context.input(1)));
    });
  };
}

}  // namespace

void AddElementwiseFusion(OpTable& ops) {
  ops.Add(std::string(kChainOp), "operands* -> result", MakeChain);
  for (const auto& [assignment, fused, combiner] : kChainAssignments) {
    ops.Add(std::string(fused), "resource, operands* ->",
            AssignChainFactory(ops.Find(assignment)->factory, combiner), OpEffect::kStateful);
  }
  ops.Add(std::string(kAllFiniteOp), "input, reduction_indices -> output",
          AllFiniteFactory(ops.Find("All")->factory));
  AddOptimization(ops, FuseElementwise);
}

}  // namespace muster::internal
