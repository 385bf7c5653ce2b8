#include "muster/engine/internal/initializer_order.h"

#include <algorithm>
#include <map>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include <boost/graph/adjacency_list.hpp>
#include <boost/graph/strong_components.hpp>

#include "muster/base/status.h"
#include "muster/engine/support/resource_names.h"
#include "muster/engine/support/structural_ops.h"
#include "muster/values/support/find_attr.h"

namespace muster::internal {
namespace {

// For each output of each node, the node that first gives that tensor. Identities pass their inputs
// on, and handles with one shared name count as one.
class Origins {
 public:
  Origins(const FlowGraph& graph, const OpTable& ops) {
    for (int index = 0; index < std::ssize(graph.nodes); ++index) {
      const FlowNode& node = graph.nodes[index];
      std::vector<int> outputs(node.num_outputs, FirstOfItsName(node, index));
      const bool passes_on = PassesOn(graph, node, ops);
      for (size_t i = 0; passes_on && i < outputs.size(); ++i) outputs[i] = Of(node.inputs[i]);
      origins_.push_back(std::move(outputs));
    }
  }

  int Of(const Port& port) const { return origins_[port.node][port.output]; }

  // An identity of a reference variable reads it, so that one is a use like any other.
  static bool PassesOn(const FlowGraph& graph, const FlowNode& node, const OpTable& ops) {
    const auto is_reference = [&](const Port& input) {
      const OpTraits& source = ops.TraitsOf(graph.nodes[input.node].op);
      return source.output == OpOutput::kReference && source.reference_inputs.empty();
    };
    return IsIdentity(node.op) && std::ssize(node.inputs) == node.num_outputs &&
           std::ranges::none_of(node.inputs, is_reference);
  }

 private:
  int FirstOfItsName(const FlowNode& node, int index) {
    const auto* const name = FindAttr<std::string>(node, "shared_name");
    if (name == nullptr || name->empty() || *name == kAnonymousName) return index;
    const auto* const container = FindAttr<std::string>(node, "container");
    const Name key = {node.op, container != nullptr ? *container : "", *name};
    return first_by_name_.emplace(key, index).first->second;
  }

  using Name = std::tuple<std::string, std::string, std::string>;
  std::map<Name, int> first_by_name_;
  std::vector<std::vector<int>> origins_;
};

// The nodes that the graph runs for their own sake: its effects, and what their NoOps group.
std::vector<bool> FindGroupMembers(const FlowGraph& graph) {
  std::vector<bool> members(graph.nodes.size());
  for (const int effect : graph.effects) members[effect] = true;
  for (size_t index = graph.nodes.size(); index-- > 0;) {
    if (!members[index] || graph.nodes[index].op != "NoOp") continue;
    for (const int member : graph.nodes[index].after) members[member] = true;
  }
  return members;
}

// From the origin of each handle to the node that initialises it. An initial value may itself
// assign to some variable, so a member of the group is preferred to any other assignment.
std::map<int, int> FindInitializers(const FlowGraph& graph, const Origins& origins,
                                    const OpTable& ops) {
  const std::vector<bool> members = FindGroupMembers(graph);
  std::map<int, int> initializers;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const FlowNode& node = graph.nodes[index];
    if (!ops.TraitsOf(node.op).initializes || node.inputs.empty()) continue;
    int& chosen = initializers.emplace(origins.Of(node.inputs[0]), index).first->second;
    if (members[index] && !members[chosen]) chosen = index;
  }
  return initializers;
}

struct Wait {
  int user;
  int initializer;
};

// An initial value may ask whether its own variable is initialised, and cannot wait for that.
void DropWaitsOnCycles(const FlowGraph& graph, std::vector<Wait>& waits) {
  boost::adjacency_list<> dependencies(graph.nodes.size());
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    for (const Port& input : graph.nodes[index].inputs) add_edge(index, input.node, dependencies);
    for (const int earlier : graph.nodes[index].after) add_edge(index, earlier, dependencies);
  }
  for (const Wait& wait : waits) add_edge(wait.user, wait.initializer, dependencies);
  std::vector<int> components(graph.nodes.size());
  boost::strong_components(dependencies, components.data());
  std::erase_if(waits, [&](const Wait& wait) {
    return components[wait.user] == components[wait.initializer];
  });
}

}  // namespace

absl::Status OrderInitializers(FlowGraph& graph, const OpTable& ops) {
  MUSTER_RETURN_IF_ERROR(graph.Tidy());
  const Origins origins(graph, ops);
  const std::map<int, int> initializers = FindInitializers(graph, origins, ops);
  std::vector<Wait> waits;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const FlowNode& node = graph.nodes[index];
    if (Origins::PassesOn(graph, node, ops)) continue;
    for (const Port& input : node.inputs) {
      const auto found = initializers.find(origins.Of(input));
      if (found != initializers.end()) waits.push_back({index, found->second});
    }
  }
  DropWaitsOnCycles(graph, waits);
  for (const Wait& wait : waits) graph.nodes[wait.user].after.push_back(wait.initializer);
  return graph.Tidy();
}

}  // namespace muster::internal
