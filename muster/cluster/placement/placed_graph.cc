#include "muster/cluster/placement/placed_graph.h"

#include <algorithm>
#include <map>

#include "muster/values/support/graph_digest.h"

namespace muster::cluster::internal {
namespace {

Digest DigestOf(const GraphFunction& function) {
  Digester digester;
  AddToDigest(function, digester);
  return digester.Finish();
}

}  // namespace

absl::StatusOr<PlacedGraph> PlacedGraph::Extended(const Graph& addition,
                                                  const PlacementRules& rules) const {
  std::vector<GraphFunction> functions = graph.functions();
  for (const GraphFunction& function : addition.functions()) {
    const GraphFunction* const known = graph.FindFunction(function.name);
    if (known == nullptr) {
      functions.push_back(function);
    } else if (DigestOf(*known) != DigestOf(function)) {
      return InvalidArgument("the graph already has another function named ", Quote(function.name));
    }
  }
  PlacedGraph next{.graph = Graph(), .requests = requests, .version = version + 1};
  std::vector<Node> nodes = graph.nodes();
  for (size_t i = 0; i < nodes.size(); ++i) nodes[i].device = requests[i];
  for (const Node& node : addition.nodes()) {
    nodes.push_back(node);
    next.requests.push_back(node.device);
  }
  MUSTER_ASSIGN_OR_RETURN(next.devices, PlaceGraph(nodes, devices, rules));
  for (size_t i = 0; i < nodes.size(); ++i)
    nodes[i].device = rules.roster[next.devices[i]].full_name;
  const int producer = (graph.nodes().empty() ? addition : graph).producer();
  next.graph = Graph(std::move(nodes), std::move(functions), producer);
  return next;
}

std::string_view ShortTensorName(std::string_view name) {
  return name.ends_with(":0") ? name.substr(0, name.size() - 2) : name;
}

absl::StatusOr<Graph> Reconnect(const Graph& graph,
                                std::span<const std::pair<std::string, std::string>> connections,
                                std::vector<std::string>& fetches) {
  if (connections.empty()) return graph;
  std::map<std::string_view, std::string_view> source_of;
  for (const auto& [from, to] : connections) {
    if (!source_of.emplace(ShortTensorName(to), from).second) {
      return InvalidArgument("the tensor ", Quote(to), " is connected twice");
    }
  }
  const auto redirect = [&](std::vector<std::string>& names) {
    for (std::string& name : names) {
      const auto found = source_of.find(ShortTensorName(name));
      if (found != source_of.end()) name = found->second;
    }
  };
  std::vector<Node> nodes = graph.nodes();
  for (Node& node : nodes) redirect(node.inputs);
  redirect(fetches);
  return Graph(std::move(nodes), graph.functions(), graph.producer());
}

}  // namespace muster::cluster::internal
