#include "muster/engine/internal/import.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "muster/base/limits.h"
#include "muster/engine/internal/compiler.h"
#include "muster/engine/internal/implied_effects.h"
#include "muster/engine/internal/signature.h"
#include "muster/engine/internal/unknown_attrs.h"
#include "muster/engine/support/graph_loader.h"
#include "muster/engine/support/node_scope.h"
#include "muster/values/support/find_attr.h"

namespace muster::internal {
namespace {

bool StartsBranchOrLoop(const Node& node) {
  return node.op == "Switch" || node.op == "_SwitchN" || node.op == "Enter" ||
         node.op == "RefSwitch" || node.op == "RefEnter";
}

// What a node of a scope became. For a call, the nodes around the callee's body stand in for it.
struct Imported {
  int start = -1;  // Takes the node's control inputs, and for an op its other inputs too.
  int done = -1;   // What a control edge from the node waits for.
  const GraphFunction* callee = nullptr;
  std::vector<Port> parameters;
  std::vector<Port> results;
};

// One copy of a scope's nodes: the top of the graph, or a function at one of its calls.
struct Instance {
  const NodeScope& scope;
  std::string prefix;
  std::vector<Port> arguments;
  int start = -1;        // If set, every node comes after this one.
  bool lowered = false;  // Whether the nodes here may be on a branch or in a loop.
  int depth = 0;
  std::vector<std::string> devices;
  std::vector<Imported> imported;
};

std::vector<std::string> DevicesOf(const Instance& instance, const Node& node) {
  std::vector<std::string> devices = instance.devices;
  if (!node.device.empty()) devices.push_back(node.device);
  return devices;
}

struct Outputs {
  std::vector<Port> results;
  std::vector<int> effects;
};

class Importer {
 public:
  enum class Attributes : uint8_t { kToCheck, kChecked };

  Importer(const Graph& graph, const OpTable& ops, Attributes attributes = Attributes::kToCheck)
      : graph_(graph), ops_(ops), attributes_(attributes) {}

  absl::StatusOr<FlowGraph> ImportTop(const NodeScope& scope, size_t num_arguments) && {
    Instance instance{.scope = scope};
    flow_.num_arguments = static_cast<int>(num_arguments);
    for (int i = 0; i < flow_.num_arguments; ++i) {
      instance.arguments.push_back({flow_.Add(
          {.name = "argument", .op = std::string(kArgumentOp), .attrs = {{"index", i}}})});
    }
    MUSTER_ASSIGN_OR_RETURN(Outputs outputs, Import(instance));
    flow_.results = std::move(outputs.results);
    flow_.effects = std::move(outputs.effects);
    return std::move(flow_);
  }

 private:
  // Nodes come first and edges second, because an edge may point forward.
  absl::StatusOr<Outputs> Import(Instance& instance) {
    const std::span<const Node> nodes = instance.scope.nodes();
    instance.lowered = instance.lowered || std::ranges::any_of(nodes, StartsBranchOrLoop);
    instance.imported.resize(nodes.size());
    for (int i = 0; i < std::ssize(nodes); ++i) {
      if (!instance.scope.needed(i)) continue;
      if (std::ssize(flow_.nodes) >= GetLimits().max_graph_nodes) {
        return ResourceExhausted("the graph has more than ", GetLimits().max_graph_nodes,
                                 " nodes (max-graph-nodes)");
      }
      const GraphFunction* const callee = FindCallee(graph_, nodes[i]);
      MUSTER_ASSIGN_OR_RETURN(instance.imported[i], callee != nullptr
                                                        ? AddCall(instance, nodes[i], *callee)
                                                        : AddOp(instance, nodes[i]));
    }
    for (int i = 0; i < std::ssize(nodes); ++i) {
      if (!instance.scope.needed(i)) continue;
      MUSTER_RETURN_IF_ERROR(
          AtNode(Connect(instance, nodes[i], instance.imported[i]), nodes[i].op, nodes[i].name));
    }
    Outputs outputs;
    for (const Edge& edge : instance.scope.results()) {
      MUSTER_ASSIGN_OR_RETURN(outputs.results.emplace_back(), FindPort(instance, edge));
    }
    for (const Edge& edge : instance.scope.effects())
      outputs.effects.push_back(FindDone(instance, edge));
    return outputs;
  }

  absl::StatusOr<Imported> AddOp(const Instance& instance, const Node& node) {
    const Op* const op = ops_.Find(node.op);
    if (op == nullptr) return Unimplemented("the op ", Quote(node.op), " is not supported");
    if (attributes_ == Attributes::kToCheck && !op->replaces) {
      MUSTER_RETURN_IF_ERROR(AtNode(RefuseUnknownAttrs(node), node.op, node.name));
    }
    const absl::StatusOr<int> num_outputs = CountOutputs(*op, node.attrs);
    MUSTER_RETURN_IF_ERROR(AtNode(num_outputs.status(), node.op, node.name));
    FlowNode flow_node{.name = instance.prefix + node.name, .op = node.op, .attrs = node.attrs};
    flow_node.num_outputs = *num_outputs;
    flow_node.devices = DevicesOf(instance, node);
    if (const auto* const name = FindAttr<std::string>(node, "frame_name");
        name != nullptr && node.op == "Enter") {
      // Two calls of one function must not share a loop.
      flow_node.attrs["frame_name"] = instance.prefix + *name;
    }
    const int index = flow_.Add(std::move(flow_node));
    return Imported{.start = index, .done = index};
  }

  absl::StatusOr<Imported> AddCall(const Instance& instance, const Node& node,
                                   const GraphFunction& callee) {
    if (instance.depth >= GetLimits().max_call_depth) {
      return InvalidArgument("calls nest deeper than ", GetLimits().max_call_depth,
                             " levels (max-call-depth) at the function ", Quote(callee.name),
                             ", which may call itself");
    }
    const std::string name = instance.prefix + node.name;
    const std::vector<std::string> devices = DevicesOf(instance, node);
    const auto add = [&](FlowNode added) {
      added.devices = devices;
      return flow_.Add(std::move(added));
    };
    Imported call{.callee = &callee};
    for (size_t i = 0; i < callee.parameters.size(); ++i) {
      call.parameters.push_back({add({.name = name, .op = "Identity"})});
    }
    call.start = add({.name = name, .op = "NoOp", .num_outputs = 0});

    // TensorFlow runs a function's unlisted updates if the node's op is the function's name, and
    // drops them if the op is a PartitionedCall.
    std::optional<GraphFunction> completed;
    if (node.op == callee.name) {
      MUSTER_ASSIGN_OR_RETURN(completed, WithImpliedEffects(callee, graph_, ops_));
    }
    MUSTER_ASSIGN_OR_RETURN(const NodeScope scope,
                            NodeScope::OfFunction(completed ? *completed : callee));
    Instance body{.scope = scope,
                  .prefix = name + "/",
                  .start = call.start,
                  .lowered = instance.lowered,
                  .depth = instance.depth + 1,
                  .devices = devices};
    for (const Port& parameter : call.parameters) {
      // A call waits for all its inputs. That shows only in its effects, or on a branch not taken.
      if (instance.lowered || callee.stateful || !callee.effects.empty()) {
        flow_.nodes[call.start].after.push_back(parameter.node);
      }
      body.arguments.push_back(
          {add({.name = name, .op = "Identity", .inputs = {parameter}, .after = {call.start}})});
    }
    MUSTER_ASSIGN_OR_RETURN(Outputs outputs, Import(body));

    outputs.effects.push_back(call.start);
    call.done =
        add({.name = name, .op = "NoOp", .after = std::move(outputs.effects), .num_outputs = 0});
    for (const Port& result : outputs.results) {
      call.results.push_back(
          {add({.name = name, .op = "Identity", .inputs = {result}, .after = {call.done}})});
    }
    return call;
  }

  absl::Status Connect(const Instance& instance, const Node& node, const Imported& imported) {
    std::vector<Port> inputs;
    FlowNode& start = flow_.nodes[imported.start];
    for (const std::string& input : node.inputs) {
      MUSTER_ASSIGN_OR_RETURN(const Edge edge, Edge::Parse(input));
      if (edge.control) {
        start.after.push_back(FindDone(instance, edge));
      } else {
        MUSTER_ASSIGN_OR_RETURN(inputs.emplace_back(), FindPort(instance, edge));
      }
    }
    if (node.inputs.empty() && instance.start >= 0) start.after.push_back(instance.start);

    if (imported.callee == nullptr) {
      start.inputs = std::move(inputs);
      return CheckInputCount(*ops_.Find(node.op), node.attrs,
                             static_cast<int>(start.inputs.size()));
    }
    if (inputs.size() != imported.parameters.size()) {
      return InvalidArgument("the function ", Quote(imported.callee->name), " takes ",
                             imported.parameters.size(), " arguments, but got ", inputs.size());
    }
    for (size_t i = 0; i < inputs.size(); ++i) {
      flow_.nodes[imported.parameters[i].node].inputs = {inputs[i]};
    }
    // The body must follow the enclosing call's start even if it reads none of its arguments.
    if (instance.start >= 0 && !instance.lowered) start.after.push_back(instance.start);
    return absl::OkStatus();
  }

  static int FindDone(const Instance& instance, const Edge& edge) {
    const std::optional<int> argument = instance.scope.FindArgument(edge);
    return argument ? instance.arguments[*argument].node
                    : instance.imported[instance.scope.FindNode(edge)].done;
  }

  absl::StatusOr<Port> FindPort(const Instance& instance, const Edge& edge) const {
    if (const std::optional<int> argument = instance.scope.FindArgument(edge)) {
      return instance.arguments[*argument];
    }
    const int index = instance.scope.FindNode(edge);
    const Node& node = instance.scope.nodes()[index];
    const Imported& source = instance.imported[index];
    int64_t output = edge.index;
    if (source.callee == nullptr) {
      MUSTER_ASSIGN_OR_RETURN(const int first,
                              FindOutput(*ops_.Find(node.op), node.attrs, edge.output_name));
      output += first;
      if (output < flow_.nodes[source.done].num_outputs) {
        return Port{source.done, static_cast<int>(output)};
      }
    } else {
      if (node.op == source.callee->name && !edge.output_name.empty()) {
        const auto& results = source.callee->results;
        output += std::ranges::find(results, edge.output_name, &GraphFunction::Result::name) -
                  results.begin();
      }
      if (output < std::ssize(source.results)) return source.results[output];
    }
    return InvalidArgument("the node ", Quote(node.name), " has no output ", output);
  }

  const Graph& graph_;
  const OpTable& ops_;
  const Attributes attributes_;
  FlowGraph flow_;
};

}  // namespace

absl::StatusOr<FlowGraph> ImportCut(const Graph& graph, const GraphCut& cut, const OpTable& ops) {
  MUSTER_ASSIGN_OR_RETURN(const NodeScope scope, NodeScope::OfCut(graph, cut));
  return Importer(graph, ops).ImportTop(scope, cut.feeds.size());
}

absl::StatusOr<FlowGraph> ImportLoweredCut(const Graph& graph, const GraphCut& cut,
                                           const OpTable& ops) {
  MUSTER_ASSIGN_OR_RETURN(const NodeScope scope, NodeScope::OfCut(graph, cut));
  return Importer(graph, ops, Importer::Attributes::kChecked).ImportTop(scope, cut.feeds.size());
}

absl::StatusOr<FlowGraph> ImportFunction(const Graph& graph, const std::string& name,
                                         const OpTable& ops) {
  const GraphFunction* const function = graph.FindFunction(name);
  if (function == nullptr) return InvalidArgument("the graph has no function ", Quote(name));
  std::optional<GraphFunction> completed;
  if (IsDefun(*function)) {
    MUSTER_ASSIGN_OR_RETURN(completed, WithImpliedEffects(*function, graph, ops));
  }
  MUSTER_ASSIGN_OR_RETURN(const NodeScope scope,
                          NodeScope::OfFunction(completed ? *completed : *function));
  return Importer(graph, ops).ImportTop(scope, function->parameters.size());
}

}  // namespace muster::internal
