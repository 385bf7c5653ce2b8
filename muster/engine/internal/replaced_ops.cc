#include "muster/engine/internal/replaced_ops.h"

#include <string_view>

namespace muster::internal {
namespace {

// A graph that names an op with this prefix is refused when it is loaded.
constexpr std::string_view kHidden = "_MusterReplaced";

}  // namespace

absl::Status RefuseReplacedStructure(const OpTable& ops) {
  for (const std::string_view op :
       {"Const", "ControlTrigger", "Enter", "Exit", "Merge", "NextIteration", "NoOp",
        "PartitionedCall", "Placeholder", "StatefulPartitionedCall", "Switch"}) {
    if (ops.IsReplaced(op)) {
      return InvalidArgument("the op ", op,
                             " gives graphs their structure, and cannot be replaced");
    }
  }
  return absl::OkStatus();
}

void HideReplacedOps(FlowGraph& graph, const OpTable& ops) {
  for (FlowNode& node : graph.nodes) {
    if (ops.IsReplaced(node.op)) node.op.insert(0, kHidden);
  }
}

void RevealReplacedOps(FlowGraph& graph) {
  for (FlowNode& node : graph.nodes) {
    if (node.op.starts_with(kHidden)) node.op.erase(0, kHidden.size());
  }
}

}  // namespace muster::internal
