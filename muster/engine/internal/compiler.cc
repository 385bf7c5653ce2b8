#include "muster/engine/internal/compiler.h"

#include <utility>

#include "absl/cleanup/cleanup.h"
#include "muster/base/limits.h"
#include "muster/engine/internal/import.h"
#include "muster/engine/internal/raise_loops.h"
#include "muster/engine/internal/replaced_ops.h"
#include "muster/engine/internal/simplify.h"
#include "muster/engine/support/kernel_access.h"

namespace muster::internal {

absl::StatusOr<std::shared_ptr<const Plan>> Compiler::CompileCut(const GraphCut& cut) {
  MUSTER_ASSIGN_OR_RETURN(FlowGraph flow, ImportGraph(graph_, cut, ops()));
  return LowerAndFinish(std::move(flow));
}

absl::StatusOr<std::shared_ptr<const Plan>> Compiler::CompileFunction(const std::string& name) {
  if (const auto [found, added] = functions_.try_emplace(name); !added) {
    if (!found->second) return InvalidArgument("the function ", Quote(name), " calls itself");
    return found->second;
  }
  auto forget = absl::MakeCleanup([&] { functions_.erase(name); });
  MUSTER_ASSIGN_OR_RETURN(FlowGraph flow, ImportFunction(graph_, name, ops()));
  MUSTER_ASSIGN_OR_RETURN(std::shared_ptr<const Plan> plan, LowerAndFinish(std::move(flow)));
  std::move(forget).Cancel();
  return functions_[name] = std::move(plan);
}

absl::StatusOr<std::shared_ptr<const Plan>> Compiler::LowerAndFinish(FlowGraph graph) {
  MUSTER_RETURN_IF_ERROR(RefuseReplacedStructure(ops()));
  MUSTER_RETURN_IF_ERROR(graph.Tidy());
  MUSTER_RETURN_IF_ERROR(Lower(graph, ops()));
  return Finish(std::move(graph));
}

absl::StatusOr<std::shared_ptr<const Plan>> Compiler::Finish(FlowGraph graph) {
  const auto leave = absl::MakeCleanup([&] { --depth_; });
  if (++depth_ > GetLimits().max_call_depth) {
    return InvalidArgument("functions and loops nest deeper than ", GetLimits().max_call_depth,
                           " levels (max-call-depth)");
  }
  MUSTER_RETURN_IF_ERROR(RaiseAndSimplify(graph));
  // A device knows none of the CPU's fused ops, and fuses in its own way.
  if (!engine_.options().device) {
    for (const Rewrite& optimize : RewritesOf(ops()).optimizations) {
      MUSTER_RETURN_IF_ERROR(optimize(graph));
    }
  }
  RevealReplacedOps(graph);
  MUSTER_RETURN_IF_ERROR(graph.Tidy());
  MUSTER_ASSIGN_OR_RETURN(std::shared_ptr<const Plan> plan, Plan::Emit(graph, *this));
  plan_bytes_ += plan->MemorySize();
  return plan;
}

absl::Status Compiler::RaiseAndSimplify(FlowGraph& graph) {
  MUSTER_RETURN_IF_ERROR(graph.Tidy());
  MUSTER_RETURN_IF_ERROR(RaiseLoops(graph, *this));
  HideReplacedOps(graph, ops());
  return Simplify(graph, *this);
}

absl::StatusOr<Kernel> Compiler::MakeKernel(const FlowNode& node) {
  const Op* const op = ops().Find(node.op);
  if (op == nullptr) return Unimplemented("the op ", Quote(node.op), " is not supported");
  NodeInfo info =
      KernelAccess::MakeNodeInfo(node.name, node.op, node.attrs,
                                 static_cast<int>(node.inputs.size()), node.num_outputs, *this);
  absl::StatusOr<Kernel> kernel = op->factory(info);
  // A factory's own error may only follow from an attribute that it could not read.
  MUSTER_RETURN_IF_ERROR(AtNode(info.status(), node.op, node.name));
  MUSTER_RETURN_IF_ERROR(AtNode(kernel.status(), node.op, node.name));
  return kernel;
}

}  // namespace muster::internal
