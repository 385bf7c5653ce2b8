#include "muster/builder/support/inlining.h"

#include <algorithm>
#include <map>
#include <set>

#include "muster/builder/internal/operation.h"
#include "muster/engine/support/leaf_binding.h"
#include "muster/engine/support/node_scope.h"
#include "muster/kernels/standard_ops.h"

namespace muster::internal {
namespace {

bool MakesResource(const Node& node) {
  const OpOutput output = StandardOps()->TraitsOf(node.op).output;
  return output != OpOutput::kTensor && output != OpOutput::kDataset;
}

// Whether the tensors are the first outputs of the nodes PREFIX0, PREFIX1, ..., and those nodes
// stand in the graph in that order, from `first` on.
bool AreNumbered(const std::vector<std::string>& tensors, std::string_view prefix,
                 std::span<const Node> nodes, size_t first) {
  for (size_t i = 0; i < tensors.size(); ++i) {
    const std::string name = Concat(prefix, i);
    if (tensors[i] != name + ":0" || nodes[first + i].name != name) return false;
  }
  return true;
}

// Whether each node reads only earlier ones, as it does unless a loop has been lowered.
bool AreInOrder(std::span<const Node> nodes) {
  std::set<std::string_view> earlier;
  for (const Node& node : nodes) {
    for (const std::string& input : node.inputs) {
      const absl::StatusOr<Edge> edge = Edge::Parse(input);
      if (!edge.ok() || !earlier.contains(edge->node)) return false;
    }
    if (!earlier.insert(node.name).second) return false;
  }
  return true;
}

void AddFunctionsNamedIn(const Attr& attr, const Graph& graph, std::vector<GraphFunction>& found) {
  if (const auto* const list = attr.As<std::vector<Attr>>()) {
    for (const Attr& item : *list) AddFunctionsNamedIn(item, graph, found);
  }
  const auto* const name = attr.As<FunctionName>();
  const GraphFunction* const function = name != nullptr ? graph.FindFunction(name->name) : nullptr;
  if (function != nullptr && std::ranges::count(found, name->name, &GraphFunction::name) == 0) {
    found.push_back(*function);
  }
}

// The functions that the node calls, directly or not.
std::vector<GraphFunction> LibraryOf(const Node& node, const Graph& graph) {
  std::vector<GraphFunction> found;
  for (const auto& [name, attr] : node.attrs) AddFunctionsNamedIn(attr, graph, found);
  // The list grows as it is read.
  for (size_t next = 0; next < found.size(); ++next) {
    for (const Node& inner : graph.FindFunction(found[next].name)->nodes) {
      for (const auto& [name, attr] : inner.attrs) AddFunctionsNamedIn(attr, graph, found);
    }
  }
  return found;
}

// Build chains a graph's effects by control edges, and has its results wait for the last of them.
std::set<std::string_view> EffectsOf(std::span<const Node> nodes) {
  std::set<std::string_view> effects;
  for (const Node& node : nodes) {
    for (const std::string_view input : node.inputs) {
      if (input.starts_with('^')) effects.insert(input.substr(1));
    }
  }
  return effects;
}

class Inliner {
 public:
  explicit Inliner(const Graph& graph) : graph_(graph), effects_(EffectsOf(graph.nodes())) {}

  void Define(const Node& node, Wire first_output) {
    outputs_[node.name] = std::move(first_output);
  }

  absl::Status Copy(const Node& node) {
    // A graph does not tell the types of its inner tensors, and nothing reads those of a raw op.
    OperationSpec spec{.op = node.op,
                       .attrs = node.attrs,
                       .library = LibraryOf(node, graph_),
                       .raw = true,
                       .inputs = InputsOf(node),
                       .result = Type::Tensor(DType::kFloat32, PartialShape::UnknownRank())};
    spec.purity = PurityOf(node, spec.library);
    const Expr copy = AddOperation(std::move(spec));
    Define(node, ExprState::Of(copy).wire);
    return copy.status();
  }

  std::vector<Wire> InputsOf(const Node& node) const {
    std::vector<Wire> inputs;
    for (const std::string& input : node.inputs) {
      const Edge edge = *Edge::Parse(input);
      if (!edge.control) inputs.emplace_back(outputs_.at(edge.node)).index += edge.index;
    }
    return inputs;
  }

 private:
  Purity PurityOf(const Node& node, std::span<const GraphFunction> called) const {
    if (effects_.contains(node.name)) return Purity::kEffect;
    const bool pure = called.empty() ? StandardOps()->TraitsOf(node.op).pure()
                                     : std::ranges::none_of(called, &GraphFunction::stateful);
    return pure ? Purity::kPure : Purity::kRandom;
  }

  const Graph& graph_;
  const std::set<std::string_view> effects_;
  std::map<std::string_view, Wire> outputs_;  // The first of each node.
};

}  // namespace

bool CanInline(const Computation& function) {
  const auto* const leaf = function.As<Computation::Leaf>();
  const std::optional<Type>& type = function.type();
  if (leaf == nullptr || !leaf->initializer.empty() || !type || !type->is_function()) return false;
  const std::span<const Node> nodes = leaf->graph.nodes();
  const std::vector<std::string> arguments = BoundTensors(leaf->parameter.value_or(Binding()));
  const std::vector<std::string> results = BoundTensors(leaf->result);
  const Type parameter = type->parameter() != nullptr ? *type->parameter() : Type();
  if (arguments.size() != parameter.Leaves().size() ||
      results.size() != type->result().Leaves().size() ||
      arguments.size() + results.size() > nodes.size()) {
    return false;
  }
  const auto passes_on = [](const Node& node) {
    return node.op == "Identity" && !node.inputs.empty() && !node.inputs[0].starts_with('^') &&
           std::ranges::none_of(node.inputs, [](auto& in) { return in.starts_with("result"); });
  };
  // Build names a function by its content, so two libraries can be joined.
  const auto can_share = [](const GraphFunction& inner) {
    return inner.name.starts_with("body_") && std::ranges::none_of(inner.nodes, MakesResource);
  };
  return AreNumbered(arguments, "argument", nodes, 0) &&
         AreNumbered(results, "result", nodes, nodes.size() - results.size()) &&
         std::ranges::all_of(nodes.last(results.size()), passes_on) && AreInOrder(nodes) &&
         std::ranges::none_of(nodes, MakesResource) &&
         std::ranges::all_of(leaf->graph.functions(), can_share);
}

Expr Inline(const Computation& function, const Expr& argument) {
  MUSTER_RETURN_IF_ERROR(argument.status());
  const Graph& graph = function.As<Computation::Leaf>()->graph;
  const std::span<const Node> nodes = graph.nodes();
  const std::vector<Wire> arguments = WiresOf(argument);
  const Type& result = function.type()->result();
  const std::vector<Type> result_types = result.Leaves();
  const size_t first_result = nodes.size() - result_types.size();

  Inliner inliner(graph);
  for (size_t i = 0; i < arguments.size(); ++i) inliner.Define(nodes[i], arguments[i]);
  for (size_t i = arguments.size(); i < first_result; ++i) {
    MUSTER_RETURN_IF_ERROR(inliner.Copy(nodes[i]));
  }
  std::vector<Expr> results;
  for (size_t i = 0; i < result_types.size(); ++i) {
    const Wire wire = inliner.InputsOf(nodes[first_result + i]).front();
    results.push_back(FromWire({wire.source, wire.index, result_types[i]}));
  }
  return FromLeaves(result, results);
}

}  // namespace muster::internal
