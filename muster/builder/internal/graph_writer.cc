#include "muster/builder/internal/graph_writer.h"

#include <algorithm>
#include <map>
#include <set>

#include "muster/builder/internal/control_flow.h"
#include "muster/engine/support/leaf_binding.h"
#include "muster/kernels/standard_ops.h"

namespace muster::internal {
namespace {

void AddToLibrary(const GraphFunction& function, std::vector<GraphFunction>& library) {
  if (std::ranges::find(library, function.name, &GraphFunction::name) == library.end()) {
    library.push_back(function);
  }
}

int64_t ListLength(const Op::Argument& list, const Attrs& attrs) {
  const auto found = attrs.find(list.length_attr);
  if (found == attrs.end()) return 0;
  if (const auto* length = found->second.As<int64_t>()) return *length;
  const auto* items = found->second.As<std::vector<Attr>>();
  return items != nullptr ? std::ssize(*items) : 0;
}

// How a function's nodes refer to an output, as in "values:2".
absl::StatusOr<std::string> OutputName(const Operation& operation, int64_t index) {
  const Op* const op = StandardOps()->Find(operation.op);
  // Only Muster can run a user's own op, and without a name its engine counts from the first
  // output.
  if (op == nullptr) return Concat(":", index);
  for (const Op::Argument& output : op->outputs) {
    const bool last = &output == &op->outputs.back();
    const int64_t length = output.list ? ListLength(output, operation.attrs) : 1;
    if (index < length || (last && output.list)) return Concat(output.name, ":", index);
    index -= length;
  }
  return InvalidArgument(operation.op, ": more outputs are declared than the op has");
}

// The nodes of a graph or of a function.
class NodeWriter {
 public:
  NodeWriter(bool in_function, std::vector<GraphFunction>& library)
      : in_function_(in_function), library_(library) {}

  void NameParameter(const Wire& wire, std::string name) { parameters_[wire.key()] = name; }

  void NameNode(const Operation& operation, const std::string& name) {
    names_[&operation] = name;
    given_names_.insert(name);
  }

  // Makes each effect wait for the one before it.
  void Chain(std::span<const OperationPtr> effects) {
    for (size_t i = 1; i < effects.size(); ++i) previous_[effects[i].get()] = effects[i - 1].get();
  }

  const std::string& NameOf(const OperationPtr& operation) const {
    return names_.at(operation.get());
  }

  absl::Status WriteAncestry(std::span<const Wire> results, std::span<const OperationPtr> effects) {
    const Ancestry ancestry = FindAncestry(
        results, effects, [&](const Wire& wire) { return parameters_.contains(wire.key()); });
    std::set<const Operation*> with_tape;
    const auto note_use = [&](const Wire& wire) {
      if (IsOnTape(wire)) with_tape.insert(wire.source.get());
    };
    std::ranges::for_each(results, note_use);
    for (const OperationPtr& operation : ancestry.operations) {
      std::ranges::for_each(operation->inputs, note_use);
    }
    for (const OperationPtr& operation : ancestry.operations) {
      if (with_tape.contains(operation.get())) {
        MUSTER_ASSIGN_OR_RETURN(const OperationSpec extended, WithTape(*operation));
        MUSTER_RETURN_IF_ERROR(Write(*operation, extended));
      } else {
        MUSTER_RETURN_IF_ERROR(Write(*operation, *operation));
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::string> Refer(const Wire& wire) const {
    if (const auto found = parameters_.find(wire.key()); found != parameters_.end()) {
      return found->second;
    }
    const std::string& node = names_.at(wire.source.get());
    if (!in_function_) return wire.index == 0 ? node : Concat(node, ":", wire.index);
    MUSTER_ASSIGN_OR_RETURN(const std::string output, OutputName(*wire.source, wire.index));
    return Concat(node, ":", output);
  }

  std::vector<Node> nodes;
  bool stateful = false;

 private:
  // The node takes its op, attributes and library from `as`.
  absl::Status Write(const Operation& operation, const OperationSpec& as) {
    if (operation.op.empty()) {
      return InvalidArgument(
          "a graph can use tensors and sequences, but no federated value, "
          "intrinsic or Call, and nothing from a Build around it");
    }
    std::string& name = names_[&operation];
    if (name.empty()) {
      // A node's name may not start with an underscore, as some ops' do.
      name = Concat("n", nodes.size(), "_", operation.op);
      while (given_names_.contains(name)) name += '_';
    }
    Node node{.name = name,
              .op = as.op,
              .attrs = as.attrs,
              .device = in_function_ ? "" : operation.device};
    for (const Wire& input : operation.inputs) {
      MUSTER_ASSIGN_OR_RETURN(node.inputs.emplace_back(), Refer(input));
    }
    if (const auto previous = previous_.find(&operation); previous != previous_.end()) {
      node.inputs.push_back("^" + names_.at(previous->second));
    }
    stateful |= operation.purity != Purity::kPure;
    for (const GraphFunction& function : as.library) AddToLibrary(function, library_);
    nodes.push_back(std::move(node));
    return absl::OkStatus();
  }

  bool in_function_;
  std::vector<GraphFunction>& library_;
  std::map<Wire::Key, std::string> parameters_;
  std::map<const Operation*, std::string> names_;
  std::set<std::string> given_names_;
  std::map<const Operation*, const Operation*> previous_;
};

// Binds the leaves of `type` to the nodes named `prefix` and then next, next + 1, ...
Binding BindLeaves(const Type& type, std::string_view prefix, int& next) {
  if (!type.is_tuple()) {
    return {.kind = type.is_tensor() ? Binding::Kind::kTensor : Binding::Kind::kSequence,
            .tensor = Concat(prefix, next++, ":0")};
  }
  Binding tuple;
  for (const Type& element : type.elements()) {
    tuple.elements.push_back(BindLeaves(element, prefix, next));
  }
  return tuple;
}

Binding BindLeaves(const Type& type, std::string_view prefix) {
  int next = 0;
  return BindLeaves(type, prefix, next);
}

absl::Status CheckCanCross(const Type& type) {
  for (const Type& leaf : type.Leaves()) {
    if (leaf.is_tensor() && ElementSize(leaf.dtype()) == 0) {
      return InvalidArgument(
          "a variable, queue or other such state lives in one graph: it cannot be an argument or a "
          "result, or be used on both sides of a call or a federated operator");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Computation> WriteLeaf(const std::optional<Expr>& parameter, const Expr& result,
                                      std::span<const OperationPtr> effects) {
  MUSTER_RETURN_IF_ERROR(CheckCanCross(result.type()));
  const std::vector<Wire> results = WiresOf(result);
  std::vector<GraphFunction> library;
  NodeWriter writer(/*in_function=*/false, library);
  std::optional<Type> parameter_type;
  std::optional<Binding> parameter_binding;
  if (parameter) {
    parameter_type = parameter->type();
    MUSTER_RETURN_IF_ERROR(CheckCanCross(*parameter_type));
    parameter_binding = BindLeaves(*parameter_type, "argument");
    for (const Wire& wire : WiresOf(*parameter)) {
      const std::string name = Concat("argument", writer.nodes.size());
      const PartialShape shape = wire.type.is_tensor() ? wire.type.shape() : PartialShape();
      writer.NameParameter(wire, name);
      writer.nodes.push_back(
          {name, "Placeholder", {}, {{"dtype", GraphDType(wire.type)}, {"shape", shape}}});
    }
  }
  writer.Chain(effects);
  MUSTER_RETURN_IF_ERROR(writer.WriteAncestry(results, effects));
  for (size_t i = 0; i < results.size(); ++i) {
    Node node{Concat("result", i), "Identity", {}, {{"T", GraphDType(results[i].type)}}};
    MUSTER_ASSIGN_OR_RETURN(node.inputs.emplace_back(), writer.Refer(results[i]));
    if (!effects.empty()) node.inputs.push_back("^" + writer.NameOf(effects.back()));
    writer.nodes.push_back(std::move(node));
  }
  std::string initializer;
  if (results.empty() && !effects.empty()) {
    initializer = kEffectsNode;
    writer.nodes.push_back({initializer, "NoOp", {"^" + writer.NameOf(effects.back())}});
  }
  return Computation(Computation::Leaf{Graph(std::move(writer.nodes), std::move(library)),
                                       std::move(parameter_binding),
                                       BindLeaves(result.type(), "result"), std::move(initializer)},
                     Type::Function(parameter_type, result.type()));
}

absl::StatusOr<Graph> WriteGraph(const NodeNames& names,
                                 std::span<const std::vector<OperationPtr>> chains) {
  std::vector<GraphFunction> library;
  NodeWriter writer(/*in_function=*/false, library);
  std::vector<OperationPtr> roots;
  for (const auto& [operation, name] : names) {
    writer.NameNode(*operation, name);
    roots.push_back(operation);
  }
  for (const std::vector<OperationPtr>& chain : chains) {
    writer.Chain(chain);
    roots.insert(roots.end(), chain.begin(), chain.end());
  }
  MUSTER_RETURN_IF_ERROR(writer.WriteAncestry({}, roots));
  return Graph(std::move(writer.nodes), std::move(library));
}

absl::StatusOr<FunctionName> WriteFunction(std::span<const Wire> parameters,
                                           std::span<const Wire> results,
                                           std::span<const OperationPtr> effects,
                                           std::vector<GraphFunction>& library) {
  GraphFunction function;
  NodeWriter writer(/*in_function=*/true, library);
  for (const Wire& wire : parameters) {
    const std::string name = Concat("argument", function.parameters.size());
    writer.NameParameter(wire, name);
    function.parameters.push_back({name, GraphDType(wire.type)});
  }
  writer.Chain(effects);
  MUSTER_RETURN_IF_ERROR(writer.WriteAncestry(results, effects));
  for (const Wire& wire : results) {
    MUSTER_ASSIGN_OR_RETURN(std::string source, writer.Refer(wire));
    function.results.push_back(
        {Concat("result", function.results.size()), GraphDType(wire.type), std::move(source)});
  }
  function.nodes = std::move(writer.nodes);
  function.stateful = writer.stateful;
  if (!effects.empty()) function.effects = {writer.NameOf(effects.back())};
  function.name = "body_" + Graph({}, {function}).digest().ToString().substr(0, 16);
  AddToLibrary(function, library);
  return FunctionName{function.name};
}

}  // namespace muster::internal
