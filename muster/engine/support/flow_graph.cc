#include "muster/engine/support/flow_graph.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "muster/base/status.h"
#include "muster/values/support/find_attr.h"

namespace muster::internal {
namespace {

size_t CountEdges(const FlowNode& node) { return node.inputs.size() + node.after.size(); }

int EdgeSource(const FlowNode& node, size_t edge) {
  return edge < node.inputs.size() ? node.inputs[edge].node : node.after[edge - node.inputs.size()];
}

bool IsBackEdge(const FlowNode& source, const FlowNode& reader) {
  return (reader.op == "Merge" || reader.op == "RefMerge") &&
         (source.op == "NextIteration" || source.op == "RefNextIteration");
}

std::vector<bool> FindNeeded(const FlowGraph& graph) {
  std::vector<bool> needed(graph.nodes.size());
  std::vector<int> stack = graph.effects;
  for (const Port& result : graph.results) stack.push_back(result.node);
  while (!stack.empty()) {
    const int index = stack.back();
    stack.pop_back();
    if (needed[index]) continue;
    needed[index] = true;
    const FlowNode& node = graph.nodes[index];
    for (size_t edge = 0; edge < CountEdges(node); ++edge) stack.push_back(EdgeSource(node, edge));
  }
  return needed;
}

// Depth first from each needed node in turn, so a node moves only to come before its first reader.
absl::StatusOr<std::vector<int>> SortNeeded(const FlowGraph& graph) {
  enum class Mark : uint8_t { kNew, kOpen, kPlaced };
  const std::vector<bool> needed = FindNeeded(graph);
  std::vector<Mark> marks(graph.nodes.size(), Mark::kNew);
  std::vector<int> order;
  std::vector<std::pair<int, size_t>> stack;  // A node, and its next edge.
  for (int root = 0; root < std::ssize(graph.nodes); ++root) {
    if (!needed[root] || marks[root] != Mark::kNew) continue;
    stack.emplace_back(root, 0);
    while (!stack.empty()) {
      auto& [index, edge] = stack.back();
      const FlowNode& node = graph.nodes[index];
      marks[index] = Mark::kOpen;
      if (edge == CountEdges(node)) {
        marks[index] = Mark::kPlaced;
        order.push_back(index);
        stack.pop_back();
        continue;
      }
      const int source = EdgeSource(node, edge++);
      if (marks[source] == Mark::kPlaced) continue;
      if (IsBackEdge(graph.nodes[source], node)) continue;
      if (marks[source] == Mark::kOpen) {
        return InvalidArgument("the graph has a cycle through the node ", Quote(node.name));
      }
      stack.emplace_back(source, 0);
    }
  }
  return order;
}

void Renumber(std::vector<int>& nodes, const std::vector<int>& new_index) {
  for (int& node : nodes) node = new_index[node];
  std::ranges::sort(nodes);
  nodes.erase(std::unique(nodes.begin(), nodes.end()), nodes.end());
}

}  // namespace

const Tensor* FlowNode::constant() const {
  return op == "Const" ? FindAttr<Tensor>(*this, "value") : nullptr;
}

int FlowGraph::Add(FlowNode node) {
  nodes.push_back(std::move(node));
  return static_cast<int>(nodes.size()) - 1;
}

std::vector<std::vector<int>> FlowGraph::CountReaders() const {
  std::vector<std::vector<int>> readers;
  readers.reserve(nodes.size());
  for (const FlowNode& node : nodes) readers.emplace_back(node.num_outputs);
  for (const FlowNode& node : nodes) {
    for (const Port& input : node.inputs) ++readers[input.node][input.output];
  }
  for (const Port& result : results) ++readers[result.node][result.output];
  return readers;
}

absl::Status FlowGraph::Tidy() {
  MUSTER_ASSIGN_OR_RETURN(const std::vector<int> order, SortNeeded(*this));
  std::vector<int> new_index(nodes.size(), -1);
  std::vector<FlowNode> sorted;
  sorted.reserve(order.size());
  for (const int index : order) {
    new_index[index] = static_cast<int>(sorted.size());
    sorted.push_back(std::move(nodes[index]));
  }
  nodes = std::move(sorted);
  for (FlowNode& node : nodes) {
    for (Port& input : node.inputs) input.node = new_index[input.node];
    Renumber(node.after, new_index);
  }
  for (Port& result : results) result.node = new_index[result.node];
  Renumber(effects, new_index);
  return absl::OkStatus();
}

}  // namespace muster::internal
