#include "muster/engine/support/graph_loader.h"

#include <utility>

#include "muster/engine/internal/compiler.h"
#include "muster/engine/internal/import.h"
#include "muster/engine/internal/leaf_plan.h"
#include "muster/engine/internal/replaced_ops.h"
#include "muster/engine/internal/unknown_ops.h"
#include "muster/engine/support/kernel_access.h"

namespace muster::internal {

absl::StatusOr<FlowGraph> ImportGraph(const Graph& graph, const GraphCut& cut, const OpTable& ops) {
  MUSTER_RETURN_IF_ERROR(RefuseUnknownOps(graph, cut, ops));
  MUSTER_ASSIGN_OR_RETURN(FlowGraph flow, ImportCut(graph, cut, ops));
  MUSTER_RETURN_IF_ERROR(flow.Tidy());
  return flow;
}

absl::Status Lower(FlowGraph& graph, const OpTable& ops) {
  graph.is_replaced = [&ops](std::string_view op) { return ops.IsReplaced(op); };
  for (const Rewrite& lower : RewritesOf(ops).lowerings) MUSTER_RETURN_IF_ERROR(lower(graph));
  return graph.Tidy();
}

absl::Status AtNode(const absl::Status& status, const std::string& op, const std::string& node) {
  return status.ok() ? status : Annotate(status, op, " node ", Quote(node));
}

absl::Status CheckLeafCompiles(Engine& engine, const Computation& leaf) {
  return LeafPlan::Compile(engine, leaf).status();
}

GraphLoader::GraphLoader(Engine& engine, const Graph& graph)
    : compiler_(std::make_unique<Compiler>(engine, graph)) {}

GraphLoader::~GraphLoader() = default;

const OpTable& GraphLoader::ops() const { return compiler_->ops(); }

absl::StatusOr<FlowGraph> GraphLoader::ImportFunction(const std::string& name) const {
  MUSTER_ASSIGN_OR_RETURN(FlowGraph flow,
                          internal::ImportFunction(compiler_->graph(), name, ops()));
  MUSTER_RETURN_IF_ERROR(flow.Tidy());
  return flow;
}

absl::Status GraphLoader::Simplify(FlowGraph& graph) {
  MUSTER_RETURN_IF_ERROR(compiler_->RaiseAndSimplify(graph));
  RevealReplacedOps(graph);
  return absl::OkStatus();
}

absl::StatusOr<Kernel> GraphLoader::MakeKernel(const FlowNode& node) {
  return compiler_->MakeKernel(node);
}

absl::StatusOr<std::shared_ptr<const Plan>> GraphLoader::CompileLowered(const GraphCut& cut,
                                                                        bool has_branches) {
  MUSTER_RETURN_IF_ERROR(RefuseUnknownOps(compiler_->graph(), cut, ops()));
  MUSTER_ASSIGN_OR_RETURN(FlowGraph flow, ImportLoweredCut(compiler_->graph(), cut, ops()));
  flow.is_loop_body = has_branches;
  return compiler_->Finish(std::move(flow));
}

}  // namespace muster::internal
