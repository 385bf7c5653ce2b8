#include "muster/kernels/state/references.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>
#include <vector>

namespace muster::internal {
namespace {

// Each takes a reference as its first input, and gives it back.
constexpr auto kUpdates =
    std::to_array<std::string_view>({"Assign", "AssignAdd", "AssignSub", "ScatterAdd", "ScatterSub",
                                     "ScatterMin", "ScatterMax", "ScatterUpdate"});

bool IsUpdate(const FlowNode& node) { return std::ranges::count(kUpdates, node.op) > 0; }
bool GivesReference(const FlowNode& node) { return node.op == "VariableV2" || IsUpdate(node); }
bool TakesReference(const FlowNode& node) {
  return node.op == "IsVariableInitialized" || IsUpdate(node);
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

}  // namespace

absl::Status LowerReferences(FlowGraph& graph) {
  if (std::ranges::none_of(graph.nodes, GivesReference)) return absl::OkStatus();
  const size_t original_count = graph.nodes.size();
  for (size_t index = 0; index < original_count; ++index) {
    const FlowNode reader = graph.nodes[index];
    for (size_t i = TakesReference(reader) ? 1 : 0; i < reader.inputs.size(); ++i) {
      if (!GivesReference(graph.nodes[reader.inputs[i].node])) continue;
      const Port read = AddRead(graph, reader.inputs[i], AwaitedBy(reader));
      graph.nodes[index].inputs[i] = read;
    }
  }
  for (Port& result : graph.results) {
    if (GivesReference(graph.nodes[result.node])) result = AddRead(graph, result, {});
  }
  return graph.Tidy();
}

}  // namespace muster::internal
