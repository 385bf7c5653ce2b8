#include "muster/engine/support/kernel_access.h"

#include <numeric>

#include "muster/engine/internal/compiler.h"

namespace muster::internal {

const Graph& GraphOf(const NodeInfo& node) { return KernelAccess::CompilerOf(node).graph(); }

absl::StatusOr<std::shared_ptr<const Plan>> CompileFunction(NodeInfo& node,
                                                            const FunctionName& function) {
  return KernelAccess::CompilerOf(node).CompileFunction(function.name);
}

absl::StatusOr<std::shared_ptr<const Plan>> CompileFunction(NodeInfo& node, std::string_view attr) {
  const auto function = node.Get<FunctionName>(attr);
  MUSTER_RETURN_IF_ERROR(node.status());
  return CompileFunction(node, function);
}

absl::StatusOr<std::vector<Tensor>> RunKernel(const Kernel& kernel, std::span<const Tensor> inputs,
                                              int num_outputs, RunContext& run, bool pure) {
  std::vector<Operand> operands;
  for (const Tensor& input : inputs) operands.push_back({.constant = &input});
  std::vector<Tensor> outputs(num_outputs);
  std::vector<int32_t> slots(num_outputs);
  std::iota(slots.begin(), slots.end(), 0);
  KernelContext context = KernelAccess::MakeContext(outputs.data(), operands, slots, run, pure);
  MUSTER_RETURN_IF_ERROR(kernel(context));
  return outputs;
}

}  // namespace muster::internal
