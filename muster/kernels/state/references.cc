#include "muster/kernels/state/references.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace muster::internal {
namespace {

constexpr std::string_view kRefPrefix = "Ref";

template <size_t kCount>
bool IsOneOf(std::string_view op, const std::string_view (&ops)[kCount]) {
  return std::ranges::count(ops, op) > 0;
}

bool IsVariable(std::string_view op) {
  return IsOneOf(op, {"Variable", "VariableV2", "TemporaryVariable"});
}

// Each does for a reference what the op without the prefix does for a tensor.
bool IsCarrier(std::string_view op) {
  return IsOneOf(
      op, {"RefEnter", "RefExit", "RefIdentity", "RefMerge", "RefNextIteration", "RefSwitch"});
}

// Whether the op needs that input as a reference.
bool TakesReference(std::string_view op, int input) {
  if (op == "RefMerge") return true;
  if (IsCarrier(op) ||
      IsOneOf(op, {"IsVariableInitialized", "CountUpTo", "DestroyTemporaryVariable"})) {
    return input == 0;
  }
  return input < CountUpdatedReferences(op);
}

// Whether the op's first output is a reference. Of RefSwitch, both are.
bool PassesReference(std::string_view op) {
  return IsVariable(op) || IsCarrier(op) || CountUpdatedReferences(op) > 0;
}

bool IsReference(const FlowGraph& graph, Port port) {
  const std::string& op = graph.nodes[port.node].op;
  return PassesReference(op) && (port.output == 0 || op == "RefSwitch");
}

// A reader sees the variable as it is once all else that the reader waits for is done.
std::vector<int> AwaitedBy(const FlowNode& reader) {
  std::vector<int> awaited = reader.after;
  if (reader.op == "Merge") return awaited;
  for (const Port input : reader.inputs) awaited.push_back(input.node);
  return awaited;
}

Port AddRead(FlowGraph& graph, Port reference, std::vector<int> after) {
  return {graph.Add({.name = graph.nodes[reference.node].name,
                     .op = "ReadVariableOp",
                     .inputs = {reference},
                     .after = std::move(after)})};
}

// Python reads a variable through one Identity, named "read", which in TensorFlow shares the
// variable's memory. So a node that is made to wait for an update sees that update.
void ReadAfreshAfterWaiting(FlowGraph& graph) {
  for (FlowNode& reader : graph.nodes) {
    if (reader.after.empty()) continue;
    for (Port& input : reader.inputs) {
      const FlowNode& source = graph.nodes[input.node];
      if (source.op != "Identity" || source.inputs.size() != 1 || !source.after.empty()) continue;
      const FlowNode& variable = graph.nodes[source.inputs[0].node];
      if (IsVariable(variable.op) && source.name == variable.name + "/read")
        input = source.inputs[0];
    }
  }
}

// A loop that starts from a tensor carries tensors, though its body may give a reference.
void CarryTensorsIntoMerges(FlowGraph& graph) {
  for (const FlowNode& merge : graph.nodes) {
    if (merge.op != "Merge") continue;
    for (const Port input : merge.inputs) {
      std::string& op = graph.nodes[input.node].op;
      if (op == "RefNextIteration") op.erase(0, kRefPrefix.size());
    }
  }
}

}  // namespace

int CountUpdatedReferences(std::string_view op) {
  if (IsOneOf(op, {"Assign", "AssignAdd", "AssignSub", "StridedSliceAssign"})) return 1;
  for (const std::string_view prefix : {"ScatterNd", "Scatter"}) {
    if (!op.starts_with(prefix)) continue;
    return IsOneOf(op.substr(prefix.size()), {"Update", "Add", "Sub", "Mul", "Div", "Min", "Max"})
               ? 1
               : 0;
  }
  for (const std::string_view prefix : {"Apply", "SparseApply"}) {
    if (!op.starts_with(prefix)) continue;
    const std::string_view rule = op.substr(prefix.size());
    if (IsOneOf(rule, {"GradientDescent", "ProximalGradientDescent"})) return 1;
    if (IsOneOf(rule, {"Adagrad", "AdagradV2", "Momentum", "ProximalAdagrad"})) return 2;
    if (IsOneOf(rule, {"Adadelta", "AdagradDA", "Adam", "AdaMax", "Ftrl", "FtrlV2", "RMSProp"}))
      return 3;
    if (rule == "CenteredRMSProp") return 4;
  }
  return 0;
}

absl::Status LowerReferences(FlowGraph& graph) {
  if (std::ranges::none_of(graph.nodes, PassesReference, &FlowNode::op)) return absl::OkStatus();
  ReadAfreshAfterWaiting(graph);
  CarryTensorsIntoMerges(graph);
  const size_t original_count = graph.nodes.size();
  for (size_t index = 0; index < original_count; ++index) {
    const FlowNode reader = graph.nodes[index];
    for (int i = 0; i < std::ssize(reader.inputs); ++i) {
      if (TakesReference(reader.op, i) || !IsReference(graph, reader.inputs[i])) continue;
      const Port read = AddRead(graph, reader.inputs[i], AwaitedBy(reader));
      graph.nodes[index].inputs[i] = read;
    }
  }
  for (Port& result : graph.results) {
    if (IsReference(graph, result)) result = AddRead(graph, result, {});
  }
  for (FlowNode& node : graph.nodes) {
    if (IsCarrier(node.op)) node.op.erase(0, kRefPrefix.size());
  }
  return graph.Tidy();
}

}  // namespace muster::internal
