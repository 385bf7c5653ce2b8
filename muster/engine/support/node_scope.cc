#include "muster/engine/support/node_scope.h"

#include <charconv>

#include "muster/base/status.h"
#include "muster/values/support/find_attr.h"

namespace muster::internal {

absl::StatusOr<Edge> Edge::Parse(std::string_view text) {
  Edge edge{.control = text.starts_with('^')};
  std::string_view rest = text.substr(edge.control ? 1 : 0);
  const size_t colon = rest.find(':');
  edge.node = rest.substr(0, colon);
  if (colon == std::string_view::npos) return edge;
  rest.remove_prefix(colon + 1);
  if (!rest.empty() && (rest[0] < '0' || rest[0] > '9')) {
    edge.output_name = rest.substr(0, rest.find(':'));
    if (edge.output_name.size() == rest.size()) return edge;
    rest.remove_prefix(edge.output_name.size() + 1);
  }
  const auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), edge.index);
  if (error != std::errc() || end != rest.data() + rest.size() || edge.index < 0) {
    return InvalidArgument(Quote(text), " is not the name of a tensor");
  }
  return edge;
}

absl::StatusOr<NodeScope> NodeScope::OfCut(const Graph& graph, const GraphCut& cut) {
  NodeScope scope;
  scope.nodes_ = graph.nodes();
  for (const std::string& feed : cut.feeds) {
    MUSTER_ASSIGN_OR_RETURN(const Edge edge, Edge::Parse(feed));
    const auto argument = static_cast<int>(scope.arguments_.size());
    if (!scope.arguments_.emplace(std::pair(edge.node, edge.index), argument).second) {
      return InvalidArgument("the tensor ", Quote(feed), " is fed twice");
    }
  }
  for (const std::string& fetch : cut.fetches) {
    MUSTER_ASSIGN_OR_RETURN(scope.results_.emplace_back(), Edge::Parse(fetch));
  }
  for (const std::string& target : cut.targets) {
    MUSTER_ASSIGN_OR_RETURN(const Edge edge, Edge::Parse(target));
    scope.effects_.push_back({.node = edge.node, .control = true});
  }
  MUSTER_RETURN_IF_ERROR(scope.Index());
  return scope;
}

absl::StatusOr<NodeScope> NodeScope::OfFunction(const GraphFunction& function) {
  NodeScope scope;
  scope.nodes_ = function.nodes;
  for (int i = 0; i < std::ssize(function.parameters); ++i) {
    scope.arguments_.emplace(std::pair<std::string_view, int>(function.parameters[i].name, 0), i);
  }
  for (const GraphFunction::Result& result : function.results) {
    MUSTER_ASSIGN_OR_RETURN(scope.results_.emplace_back(), Edge::Parse(result.source));
  }
  for (const std::string& effect : function.effects) {
    scope.effects_.push_back({.node = effect, .control = true});
  }
  MUSTER_RETURN_IF_ERROR(Annotate(scope.Index(), "function ", Quote(function.name)));
  return scope;
}

std::optional<int> NodeScope::FindArgument(const Edge& edge) const {
  if (!edge.output_name.empty()) return std::nullopt;
  const auto found = arguments_.find({edge.node, edge.index});
  return found == arguments_.end() ? std::nullopt : std::optional(found->second);
}

absl::Status NodeScope::Index() {
  for (int i = 0; i < std::ssize(nodes_); ++i) {
    if (!by_name_.emplace(nodes_[i].name, i).second) {
      return InvalidArgument("two nodes are named ", Quote(nodes_[i].name));
    }
  }
  needed_.resize(nodes_.size());
  std::vector<Edge> stack = results_;
  stack.insert(stack.end(), effects_.begin(), effects_.end());
  while (!stack.empty()) {
    const Edge edge = stack.back();
    stack.pop_back();
    if (FindArgument(edge)) continue;
    const auto found = by_name_.find(edge.node);
    if (found == by_name_.end()) return InvalidArgument("there is no node ", Quote(edge.node));
    if (needed_[found->second]) continue;
    needed_[found->second] = true;
    for (const std::string& input : nodes_[found->second].inputs) {
      MUSTER_ASSIGN_OR_RETURN(stack.emplace_back(), Edge::Parse(input));
    }
  }
  return absl::OkStatus();
}

const GraphFunction* FindCallee(const Graph& graph, const Node& node) {
  if (node.op != "PartitionedCall" && node.op != "StatefulPartitionedCall") {
    return graph.FindFunction(node.op);
  }
  const auto* const callee = FindAttr<FunctionName>(node, "f");
  return callee != nullptr ? graph.FindFunction(callee->name) : nullptr;
}

}  // namespace muster::internal
