#include "muster/builder/support/inlining.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "muster/builder/internal/control_flow.h"
#include "muster/builder/internal/node_types.h"
#include "muster/builder/internal/operands.h"
#include "muster/builder/internal/operation.h"
#include "muster/engine/support/leaf_binding.h"
#include "muster/engine/support/node_scope.h"
#include "muster/kernels/standard_ops.h"
#include "muster/values/support/find_attr.h"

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

// The functions that a branch, a loop or a call runs. A loop's step comes before its condition.
std::vector<const GraphFunction*> BodiesOf(const Node& node, const Graph& graph) {
  std::vector<Attr> names;
  for (const char* attr : {"then_branch", "else_branch", "body", "cond", "f"}) {
    if (const auto* const name = FindAttr<FunctionName>(node, attr)) names.emplace_back(*name);
  }
  if (const auto* const list = FindAttr<std::vector<Attr>>(node, "branches")) names = *list;
  std::vector<const GraphFunction*> bodies;
  for (const Attr& attr : names) {
    const auto* const name = attr.As<FunctionName>();
    bodies.push_back(name != nullptr ? graph.FindFunction(name->name) : nullptr);
    if (bodies.back() == nullptr) return {};
  }
  return bodies;
}

// A loaded graph's functions may call each other without end. Beyond these bounds on how far they
// are followed, a node is copied all the same, but has no gradient.
constexpr int kMostNestedBodies = 32;
constexpr int64_t kMostNodesInBodies = 1'000'000;

// Copies the nodes of a graph, or of one of its functions. A node that the builder would write as
// it is gets its types, and so has a gradient. Any other is copied as a raw op, as is all that
// reads it.
class Inliner {
 public:
  Inliner(const Graph& graph, std::span<const Node> nodes, int64_t& nodes_in_bodies, int depth = 0)
      : graph_(graph),
        effects_(EffectsOf(nodes)),
        nodes_in_bodies_(nodes_in_bodies),
        depth_(depth) {}

  void Define(std::string_view name, const Wire& wire) { outputs_[name] = {{wire}, true}; }

  absl::Status Copy(const Node& node) {
    OperationSpec spec{.op = node.op,
                       .attrs = node.attrs,
                       .library = LibraryOf(node, graph_),
                       .purity = PurityOf(node)};
    bool typed = true;
    for (const std::string& input : node.inputs) {
      if (input.starts_with('^')) continue;
      MUSTER_ASSIGN_OR_RETURN(spec.inputs.emplace_back(), Find(input, typed));
    }
    spec.raw = !typed || !AddTypes(node, spec);
    // Nothing reads the types of a raw op.
    if (spec.raw) spec.result = Type::Tensor(DType::kFloat32, PartialShape::UnknownRank());
    typed = !spec.raw;
    const Expr copy = AddOperation(std::move(spec));
    MUSTER_RETURN_IF_ERROR(copy.status());
    outputs_[node.name] = {WiresOf(copy), typed};
    return absl::OkStatus();
  }

  // Clears `typed` if the wire's type is not known.
  absl::StatusOr<Wire> Find(std::string_view input, bool& typed) const {
    MUSTER_ASSIGN_OR_RETURN(const Edge edge, Edge::Parse(input));
    const auto found = outputs_.find(edge.node);
    if (found == outputs_.end()) return InvalidArgument("no earlier node gives ", Quote(input));
    const Outputs& outputs = found->second;
    // In a function, an output goes by its name. This op is the builder's only one with two.
    const int index = edge.index + (edge.output_name == "backprop" ? 1 : 0);
    if (outputs.typed && index < std::ssize(outputs.wires)) return outputs.wires[index];
    if (outputs.wires.empty()) return InvalidArgument("no earlier node gives ", Quote(input));
    typed = false;
    return Wire{outputs.wires[0].source, outputs.wires[0].index + index, outputs.wires[0].type};
  }

 private:
  struct Outputs {
    std::vector<Wire> wires;  // Of a raw op, only the first.
    bool typed = false;
  };

  Purity PurityOf(const Node& node) const {
    if (effects_.contains(node.name)) return Purity::kEffect;
    return StandardOps()->TraitsOf(node.op).pure() ? Purity::kPure : Purity::kRandom;
  }

  bool AddTypes(const Node& node, OperationSpec& spec) const {
    if (node.op == "Assert") return true;
    if (const std::optional<Type> result = FindResultType(node, spec.inputs)) {
      spec.result = *result;
      return true;
    }
    const std::vector<const GraphFunction*> bodies = BodiesOf(node, graph_);
    const auto is_tensor = [](const Wire& input) { return input.type.is_tensor(); };
    if (bodies.empty() || !std::ranges::all_of(spec.inputs, is_tensor)) return false;
    std::string_view op = node.op;
    for (const std::string_view prefix : {"Stateless", "Stateful"}) {
      if (op.starts_with(prefix)) op.remove_prefix(prefix.size());
    }
    if (op == "While" && bodies.size() == 2) return AddLoop(*bodies[0], *bodies[1], spec).ok();
    if (op == "PartitionedCall" && bodies.size() == 1) return AddCall(*bodies[0], spec).ok();
    const bool branches = op == "Case" || (op == "If" && bodies.size() == 2);
    return branches && !spec.inputs.empty() && AddBranches(bodies, spec).ok();
  }

  // A body for which every node of the function has its types.
  Body BodyOf(const GraphFunction& function) const {
    return [this, &function](const Expr& argument) -> Expr {
      const std::vector<Wire> parameters = WiresOf(argument);
      nodes_in_bodies_ += 1 + std::ssize(function.nodes);
      if (parameters.size() != function.parameters.size() || depth_ == kMostNestedBodies ||
          nodes_in_bodies_ > kMostNodesInBodies) {
        return Unimplemented("the function cannot be followed");
      }
      Inliner inner(graph_, function.nodes, nodes_in_bodies_, depth_ + 1);
      inner.effects_.insert(function.effects.begin(), function.effects.end());
      for (size_t i = 0; i < parameters.size(); ++i) {
        inner.Define(function.parameters[i].name, parameters[i]);
      }
      bool typed = true;
      for (const Node& node : function.nodes) {
        MUSTER_RETURN_IF_ERROR(inner.Copy(node));
        if (!inner.outputs_.at(node.name).typed) return Unimplemented("the function has a raw op");
      }
      std::vector<Wire> results;
      for (const GraphFunction::Result& result : function.results) {
        MUSTER_ASSIGN_OR_RETURN(results.emplace_back(), inner.Find(result.source, typed));
      }
      if (!typed) return Unimplemented("the function gives an output that its op lacks");
      return TupleOfWires(results);
    };
  }

  absl::Status AddCall(const GraphFunction& function, OperationSpec& spec) const {
    MUSTER_ASSIGN_OR_RETURN(const TracedBody body,
                            TraceBody("Call", TupleOfWires(spec.inputs).type(), BodyOf(function)));
    spec.result = body.result.type();
    spec.purity = body.purity();
    spec.control = MakeCall(Subgraph(body, {}));
    return absl::OkStatus();
  }

  absl::Status AddBranches(std::span<const GraphFunction* const> functions,
                           OperationSpec& spec) const {
    const Type parameter = TupleOfWires(std::span(spec.inputs).subspan(1)).type();
    std::vector<Subgraph> branches;
    std::optional<Type> result;
    Purity purity = Purity::kPure;
    for (const GraphFunction* const function : functions) {
      MUSTER_ASSIGN_OR_RETURN(const TracedBody body,
                              TraceBody("Call", parameter, BodyOf(*function)));
      result = GeneralizeTypes(result.value_or(body.result.type()), body.result.type());
      if (!result) return InvalidArgument("the branches differ");
      purity = std::max(purity, body.purity());
      branches.emplace_back(body, std::span<const Wire>());
    }
    spec.result = *result;
    spec.purity = purity;
    spec.control = MakeBranches(std::move(branches));
    return absl::OkStatus();
  }

  // What the loop once read from outside is here a state like any other.
  absl::Status AddLoop(const GraphFunction& step, const GraphFunction& condition,
                       OperationSpec& spec) const {
    MUSTER_ASSIGN_OR_RETURN(
        const TracedBody body,
        TraceStep("Call", TupleOfWires(spec.inputs).type(), std::nullopt, BodyOf(step)));
    MUSTER_ASSIGN_OR_RETURN(const TracedBody test,
                            TraceBody("Call", body.result.type(), BodyOf(condition)));
    spec.result = body.result.type();
    spec.purity = std::max(body.purity(), test.purity());
    spec.control = MakeLoop(Subgraph(body, {}), Subgraph(test, {}), spec.inputs.size());
    return absl::OkStatus();
  }

  const Graph& graph_;
  std::set<std::string_view> effects_;
  int64_t& nodes_in_bodies_;
  const int depth_;
  std::map<std::string_view, Outputs> outputs_;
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

  int64_t nodes_in_bodies = 0;
  Inliner inliner(graph, nodes, nodes_in_bodies);
  for (size_t i = 0; i < arguments.size(); ++i) inliner.Define(nodes[i].name, arguments[i]);
  for (size_t i = arguments.size(); i < first_result; ++i) {
    MUSTER_RETURN_IF_ERROR(inliner.Copy(nodes[i]));
  }
  std::vector<Expr> results;
  for (size_t i = 0; i < result_types.size(); ++i) {
    bool typed = true;
    MUSTER_ASSIGN_OR_RETURN(const Wire wire,
                            inliner.Find(nodes[first_result + i].inputs[0], typed));
    results.push_back(FromWire({wire.source, wire.index, result_types[i]}));
  }
  return FromLeaves(result, results);
}

}  // namespace muster::internal
