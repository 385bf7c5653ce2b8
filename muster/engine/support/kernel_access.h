// What Muster's own kernels and plans may do with the public classes of kernel.h and op_table.h,
// beyond what a user's op may.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "muster/engine/op_table.h"
#include "muster/engine/support/run_context.h"

namespace muster::internal {

class Plan;

// The friend of those classes. Kernels use the functions below it.
struct KernelAccess {
  // `outputs` has the slot of each output, or -1 for one that is not wanted. The kernel of a `pure`
  // op is refused random keys.
  static KernelContext MakeContext(Tensor* slots, std::span<const Operand> inputs,
                                   std::span<const int32_t> outputs, RunContext& run,
                                   bool pure = false) {
    return {slots, inputs, outputs, run, pure};
  }
  static NodeInfo MakeNodeInfo(const std::string& name, const std::string& op, const Attrs& attrs,
                               int num_inputs, int num_outputs, Compiler& compiler) {
    return {name, op, attrs, num_inputs, num_outputs, compiler};
  }
  static RunContext& Run(const KernelContext& context) { return context.run_; }
  static Compiler& CompilerOf(const NodeInfo& node) { return node.compiler_; }
  static Rewrites& RewritesOf(OpTable& ops) { return ops.rewrites_; }
  static const Rewrites& RewritesOf(const OpTable& ops) { return ops.rewrites_; }
};

// The run that a kernel is a part of.
inline RunContext& RunOf(const KernelContext& context) { return KernelAccess::Run(context); }

// The graph whose library of functions the node refers to.
const Graph& GraphOf(const NodeInfo& node);

// The plan of a function in that library. The second form reads its name from an attribute.
absl::StatusOr<std::shared_ptr<const Plan>> CompileFunction(NodeInfo& node,
                                                            const FunctionName& function);
absl::StatusOr<std::shared_ptr<const Plan>> CompileFunction(NodeInfo& node, std::string_view attr);

// Runs a kernel outside a plan, with these inputs. All its outputs are wanted.
absl::StatusOr<std::vector<Tensor>> RunKernel(const Kernel& kernel, std::span<const Tensor> inputs,
                                              int num_outputs, RunContext& run, bool pure = false);

// Changes to make to each graph at load, in the order that they were added. A lowering runs as soon
// as calls are inlined. An optimisation is particular to the CPU, and runs after simplification.
inline void AddLowering(OpTable& ops, Rewrite rewrite) {
  KernelAccess::RewritesOf(ops).lowerings.push_back(std::move(rewrite));
}
inline void AddOptimization(OpTable& ops, Rewrite rewrite) {
  KernelAccess::RewritesOf(ops).optimizations.push_back(std::move(rewrite));
}
inline const Rewrites& RewritesOf(const OpTable& ops) { return KernelAccess::RewritesOf(ops); }

}  // namespace muster::internal
