#include "muster/kernels/fusion/elementwise_fusion.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "muster/engine/support/flow_graph.h"
#include "muster/kernels/fusion/elementwise_chain.h"

namespace muster::internal {
namespace {

// Graphs need not declare dtypes, and a chain runs unfused if it meets another one.
bool MayBeFloat32(const FlowNode& node, std::string_view attr) {
  const auto found = node.attrs.find(attr);
  if (found == node.attrs.end()) return true;
  const DType* const dtype = found->second.As<DType>();
  return dtype != nullptr && *dtype == DType::kFloat32;
}

bool CanBeStep(const FlowNode& node) {
  return !node.inputs.empty() && Chain::Arity(node.op) == std::ssize(node.inputs) &&
         MayBeFloat32(node, "T");
}

const ChainAssignment* FindAssignment(const FlowNode& node) {
  const auto* const found =
      std::ranges::find(kChainAssignments, node.op, &ChainAssignment::assignment);
  return found != kChainAssignments.end() && MayBeFloat32(node, "dtype") ? found : nullptr;
}

// Each fused node takes the place of the last of those that it replaces. Nothing then refers to the
// others, so Tidy drops them.
class Fuser {
 public:
  explicit Fuser(FlowGraph& graph)
      : graph_(graph), uses_(graph.nodes.size()), absorbed_(graph.nodes.size()) {
    for (const FlowNode& node : graph.nodes) {
      for (const Port& input : node.inputs) ++uses_[input.node];
      for (const int source : node.after) ++uses_[source];
    }
    for (const Port& result : graph.results) ++uses_[result.node];
    for (const int effect : graph.effects) ++uses_[effect];
  }

  void Run() {
    for (int index = static_cast<int>(graph_.nodes.size()); index-- > 0;) {
      if (absorbed_[index]) continue;
      FlowNode& node = graph_.nodes[index];
      if (CanBeStep(node)) {
        FuseChain(index);
      } else if (const ChainAssignment* const assignment = FindAssignment(node)) {
        FuseAssignment(node, *assignment);
      } else if (node.op == "All") {
        FuseAllFinite(node);
      }
    }
  }

 private:
  // The steps, in order, that feed `root` and that nothing uses but it and each other. They leave
  // room in a chain for the root itself.
  std::vector<int> CollectSteps(const FlowNode& root) const {
    struct Uses {
      int count = 0;
      bool read = false;
    };
    std::map<int, Uses> frontier;
    const auto include = [&](const FlowNode& node) {
      for (const Port& input : node.inputs) {
        frontier[input.node] = {frontier[input.node].count + 1, true};
      }
      for (const int source : node.after) ++frontier[source].count;
    };
    std::vector<int> steps;
    // The latest node is taken first, so all that use a node are decided before it.
    for (include(root); !frontier.empty() && std::ssize(steps) < Chain::kMaxSteps - 1;) {
      const auto [index, uses] = *frontier.rbegin();
      frontier.erase(index);
      if (uses.read && uses.count == uses_[index] && CanBeStep(graph_.nodes[index])) {
        steps.push_back(index);
        include(graph_.nodes[index]);
      }
    }
    std::ranges::reverse(steps);
    return steps;
  }

  // Gives `fused` the operands, attributes and control edges of these steps.
  void Absorb(const std::vector<int>& steps, FlowNode& fused) {
    const auto is_step = [&](int index) { return std::ranges::binary_search(steps, index); };
    std::vector<Port> values;
    for (const int index : steps) {
      for (const Port& input : graph_.nodes[index].inputs) {
        if (!is_step(input.node) && std::ranges::count(values, input) == 0) values.push_back(input);
      }
    }
    fused.inputs.insert(fused.inputs.end(), values.begin(), values.end());
    std::vector<Attr> ops;
    std::vector<Attr> nodes;
    std::vector<Attr> reads;
    for (const int index : steps) {
      const FlowNode& step = graph_.nodes[index];
      ops.emplace_back(step.op);
      nodes.emplace_back(step.name);
      for (const Port& input : step.inputs) {
        reads.emplace_back(int64_t{std::ranges::find(values, input) - values.begin()});
      }
      values.push_back({index});
      fused.after.insert(fused.after.end(), step.after.begin(), step.after.end());
      absorbed_[index] = true;
    }
    std::erase_if(fused.after, is_step);
    fused.attrs[std::string(Chain::kOpsAttr)] = std::move(ops);
    fused.attrs[std::string(Chain::kNodesAttr)] = std::move(nodes);
    fused.attrs[std::string(Chain::kReadsAttr)] = std::move(reads);
  }

  void FuseChain(int last) {
    std::vector<int> steps = CollectSteps(graph_.nodes[last]);
    if (steps.empty()) return;
    steps.push_back(last);
    FlowNode fused{.name = graph_.nodes[last].name, .op = std::string(kChainOp)};
    Absorb(steps, fused);
    graph_.nodes[last] = std::move(fused);
  }

  void FuseAssignment(FlowNode& node, const ChainAssignment& assignment) {
    // In a valid graph the handle is no step, so the steps all lead to the value.
    if (CanBeStep(graph_.nodes[node.inputs[0].node])) return;
    const std::vector<int> steps = CollectSteps(node);
    if (steps.empty()) return;
    node.op = assignment.fused;
    node.inputs.pop_back();
    Absorb(steps, node);
  }

  void FuseAllFinite(FlowNode& node) {
    const int index = node.inputs[0].node;
    const FlowNode& test = graph_.nodes[index];
    if (test.op != "IsFinite" || uses_[index] != 1 || !MayBeFloat32(test, "T")) return;
    node.op = kAllFiniteOp;
    node.inputs[0] = test.inputs[0];
    node.after.insert(node.after.end(), test.after.begin(), test.after.end());
  }

  FlowGraph& graph_;
  std::vector<int> uses_;  // By data edges, control edges, results and effects.
  std::vector<bool> absorbed_;
};

}  // namespace

absl::Status FuseElementwise(FlowGraph& graph) {
  Fuser(graph).Run();
  return graph.Tidy();
}

}  // namespace muster::internal
