#include "muster/engine/internal/dead_stores.h"

#include <algorithm>
#include <bitset>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "muster/base/text.h"
#include "muster/engine/support/resource_names.h"
#include "muster/engine/support/structural_ops.h"
#include "muster/values/support/find_attr.h"

namespace muster::internal {
namespace {

constexpr std::string_view kHandleOp = "VarHandleOp";
constexpr std::string_view kAssignOp = "AssignVariableOp";
constexpr std::string_view kCheckOp = "EnsureShape";
constexpr int kNone = -1;

// Each node of `main` gets a bit for each variable that is looked at, so their number is bounded.
constexpr size_t kMostVariables = 1024;
using VariableSet = std::bitset<kMostVariables>;

// Numbers the variables of both graphs alike, by the names that they have at run time.
class Variables {
 public:
  int NumberOf(const FlowNode& handle) {
    const auto text = [&](std::string_view attr) {
      const auto* const value = FindAttr<std::string>(handle, attr);
      return value != nullptr ? *value : std::string();
    };
    const std::string shared = text("shared_name");
    const std::string name = shared.empty() ? Concat("@", handle.name) : Concat("=", shared);
    const auto [found, added] = numbers_.try_emplace(name, numbers_.size());
    if (added) {
      const auto* const shape = FindAttr<PartialShape>(handle, "shape");
      declared_.push_back(
          {text("container"), shape != nullptr ? *shape : PartialShape::UnknownRank()});
    }
    if (declared_[found->second].container != text("container") || shared == kAnonymousName) {
      ambiguous_ = true;
    }
    return found->second;
  }

  size_t size() const { return numbers_.size(); }
  const PartialShape& ShapeOf(int variable) const { return declared_[variable].shape; }

  // Whether equal numbers may stand for different variables: a handle is anonymous, or one name is
  // in two containers.
  bool IsAmbiguous() const { return ambiguous_; }

 private:
  struct Declaration {
    std::string container;
    PartialShape shape;
  };

  std::map<std::string, int> numbers_;
  std::vector<Declaration> declared_;
  bool ambiguous_ = false;
};

// Calls use(node, input, variable) for each input that is a variable's handle, in the order of the
// nodes. An identity only passes a handle on. Whatever else takes one uses it, so its own outputs
// need not be followed: their readers come after it.
void ForEachUse(const FlowGraph& graph, Variables& variables,
                absl::FunctionRef<void(int, int, int)> use) {
  std::map<Port, int> handles;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const FlowNode& node = graph.nodes[index];
    if (node.op == kHandleOp) handles[{index, 0}] = variables.NumberOf(node);
    for (int input = 0; input < std::ssize(node.inputs); ++input) {
      const auto handle = handles.find(node.inputs[input]);
      if (handle == handles.end()) continue;
      if (IsIdentity(node.op)) {
        handles[{index, input}] = handle->second;
      } else {
        use(index, input, handle->second);
      }
    }
  }
}

bool IsAssignment(const FlowNode& node, int input) { return node.op == kAssignOp && input == 0; }

bool ChecksShape(const FlowNode& assignment) {
  const bool* const checks = FindAttr<bool>(assignment, "validate_shape");
  return checks != nullptr && *checks;
}

// For each node, whether leaving it out would change nothing but its own outputs.
std::vector<bool> FindRemovable(const FlowGraph& graph, const OpTable& ops) {
  std::vector<bool> removable(graph.nodes.size());
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const FlowNode& node = graph.nodes[index];
    const OpTraits& traits = ops.TraitsOf(node.op);
    removable[index] =
        (traits.pure() || traits.effect == OpEffect::kRandom) &&
        std::ranges::all_of(node.inputs, [&](Port input) { return bool{removable[input.node]}; }) &&
        std::ranges::all_of(node.after, [&](int source) { return bool{removable[source]}; });
  }
  return removable;
}

// For each variable, its one use if that is an assignment whose value can be left out.
std::vector<int> FindLoneStores(const FlowGraph& graph, Variables& variables, const OpTable& ops) {
  const std::vector<bool> removable = FindRemovable(graph, ops);
  std::map<int, int> stores;
  ForEachUse(graph, variables, [&](int index, int input, int variable) {
    const FlowNode& node = graph.nodes[index];
    const bool is_store = IsAssignment(node, input) && removable[node.inputs[1].node];
    const auto [found, is_first] = stores.emplace(variable, index);
    if (!is_first || !is_store) found->second = kNone;
  });
  std::vector<int> by_variable(std::min(variables.size(), kMostVariables), kNone);
  for (const auto& [variable, store] : stores) {
    if (variable < std::ssize(by_variable)) by_variable[variable] = store;
  }
  return by_variable;
}

// What may happen to the values that the variables have from before the graph.
struct FirstUses {
  VariableSet read;
  // The assignments that only compare shapes with such a value, and their variables.
  std::vector<std::pair<int, int>> shape_checks;
};

FirstUses FindFirstUses(const FlowGraph& graph, Variables& variables) {
  std::multimap<int, std::pair<int, int>> uses;  // From a node to an input and its variable.
  ForEachUse(graph, variables, [&](int index, int input, int variable) {
    if (variable < kMostVariables) uses.insert({index, {input, variable}});
  });
  FirstUses first;
  std::vector<VariableSet> assigned(graph.nodes.size());  // For certain, once the node has run.
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const FlowNode& node = graph.nodes[index];
    VariableSet& before = assigned[index];
    if (!AcceptsMissingInputs(node.op)) {
      for (const Port& input : node.inputs) before |= assigned[input.node];
      for (const int source : node.after) before |= assigned[source];
    } else if (!node.inputs.empty()) {
      // Any one input may be all that ran. One from later in a loop follows the loop's entry.
      before.set();
      for (const Port& input : node.inputs) {
        if (input.node < index) before &= assigned[input.node];
      }
    }
    for (auto [use, end] = uses.equal_range(index); use != end; ++use) {
      const auto [input, variable] = use->second;
      if (before[variable]) continue;
      before.set(variable);
      if (IsAssignment(node, input) && !ChecksShape(node)) continue;
      if (IsAssignment(node, input) && variables.ShapeOf(variable).fully_known()) {
        first.shape_checks.emplace_back(index, variable);
      } else {
        first.read.set(variable);
      }
    }
  }
  return first;
}

}  // namespace

bool RemoveDeadStores(FlowGraph& initializer, FlowGraph& main, const Graph& source,
                      const OpTable& ops) {
  // A function that makes a handle itself could reach any variable by its name.
  const auto makes_handle = [](const GraphFunction& function) {
    return std::ranges::find(function.nodes, kHandleOp, &Node::op) != function.nodes.end();
  };
  if (ops.IsReplaced(kHandleOp) || ops.IsReplaced(kAssignOp) || ops.IsReplaced(kCheckOp) ||
      ops.Find(kCheckOp) == nullptr || std::ranges::any_of(source.functions(), makes_handle)) {
    return false;
  }
  Variables variables;
  const std::vector<int> stores = FindLoneStores(initializer, variables, ops);
  if (stores.empty()) return false;
  const FirstUses first = FindFirstUses(main, variables);
  if (variables.IsAmbiguous()) return false;

  VariableSet removed;
  for (size_t variable = 0; variable < stores.size(); ++variable) {
    if (stores[variable] == kNone || first.read[variable]) continue;
    FlowNode& store = initializer.nodes[stores[variable]];
    store.op = "NoOp";
    store.attrs.clear();
    store.inputs.clear();
    removed.set(variable);
  }
  for (const auto& [assignment, variable] : first.shape_checks) {
    if (!removed[variable]) continue;
    const int check = main.Add({.name = main.nodes[assignment].name,
                                .op = std::string(kCheckOp),
                                .attrs = {{"shape", variables.ShapeOf(variable)}},
                                .inputs = {main.nodes[assignment].inputs[1]}});
    main.nodes[assignment].inputs[1] = {check};
    // So that the check is skipped with the assignment, on a branch that is not taken.
    main.nodes[check].after = main.nodes[assignment].after;
    main.nodes[check].after.push_back(main.nodes[assignment].inputs[0].node);
  }
  return removed.any();
}

}  // namespace muster::internal
