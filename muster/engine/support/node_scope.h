#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "muster/engine/support/engine.h"
#include "muster/values/graph.h"

namespace muster::internal {

// An input as it is written: "node", "node:1", "node:output:1" or "^node".
struct Edge {
  static absl::StatusOr<Edge> Parse(std::string_view text);

  std::string_view node;
  std::string_view output_name;
  int index = 0;
  bool control = false;
};

// The nodes of a graph or of one function, by name, and which of them are needed. It refers to what
// it was made from.
class NodeScope {
 public:
  // Both fail with INVALID_ARGUMENT for a repeated name, or an edge from a node that is not there.
  static absl::StatusOr<NodeScope> OfCut(const Graph& graph, const GraphCut& cut);
  static absl::StatusOr<NodeScope> OfFunction(const GraphFunction& function);

  std::span<const Node> nodes() const { return nodes_; }
  bool needed(int node) const { return needed_[node]; }
  const std::vector<Edge>& results() const { return results_; }
  const std::vector<Edge>& effects() const { return effects_; }

  // The argument that an edge reads, if it reads a feed or a parameter.
  std::optional<int> FindArgument(const Edge& edge) const;

  // The node at the start of an edge that a needed node has, and that is no argument.
  int FindNode(const Edge& edge) const { return by_name_.at(edge.node); }

 private:
  absl::Status Index();

  std::span<const Node> nodes_;
  absl::flat_hash_map<std::string_view, int, std::hash<std::string_view>> by_name_;
  std::map<std::pair<std::string_view, int>, int> arguments_;
  std::vector<Edge> results_;
  std::vector<Edge> effects_;
  std::vector<bool> needed_;
};

// The function that a node calls at once and unconditionally; otherwise null.
const GraphFunction* FindCallee(const Graph& graph, const Node& node);

}  // namespace muster::internal
