#include "muster/executors/eager/map_stage.h"

#include <algorithm>
#include <map>
#include <utility>

#include "muster/builder/support/element_attrs.h"
#include "muster/engine/support/graph_loader.h"
#include "muster/engine/support/leaf_binding.h"
#include "muster/engine/support/node_scope.h"
#include "muster/executors/eager/flatten.h"
#include "muster/values/support/components.h"
#include "muster/values/support/graph_digest.h"

namespace muster::internal {
namespace {

// Rewrites a graph's inputs as a function's are written.
class InputSpeller {
 public:
  InputSpeller(const FlatFunction& flat, const OpTable& ops) : flat_(flat), ops_(ops) {
    for (const Node& node : flat.nodes) nodes_[node.name] = &node;
  }

  absl::StatusOr<std::string> Spell(const std::string& input) const {
    MUSTER_ASSIGN_OR_RETURN(const Edge edge, Edge::Parse(input));
    const auto found = nodes_.find(edge.node);
    if (found == nodes_.end()) return InvalidArgument("there is no node ", Quote(edge.node));
    const Node& node = *found->second;
    if (edge.control || IsFeed(node)) return input;

    const auto callee = std::ranges::find(flat_.library, node.op, &GraphFunction::name);
    if (callee != flat_.library.end() && edge.index < std::ssize(callee->results)) {
      return Concat(node.name, ":", callee->results[edge.index].name, ":0");
    }
    const Op* const op = ops_.Find(node.op);
    for (size_t i = op == nullptr ? 0 : op->outputs.size(); i-- > 0;) {
      MUSTER_ASSIGN_OR_RETURN(const int first, FindOutput(*op, node.attrs, op->outputs[i].name));
      if (first <= edge.index) {
        return Concat(node.name, ":", op->outputs[i].name, ":", edge.index - first);
      }
    }
    return InvalidArgument("the node ", Quote(node.name), " has no output ", edge.index);
  }

  bool IsFeed(const Node& node) const {
    return node.op == "Placeholder" &&
           std::ranges::find(flat_.feeds, node.name) != flat_.feeds.end();
  }

 private:
  const FlatFunction& flat_;
  const OpTable& ops_;
  std::map<std::string_view, const Node*> nodes_;
};

absl::StatusOr<GraphFunction> ToFunction(const FlatFunction& flat, const Type& element,
                                         const Type& mapped, const OpTable& ops) {
  const std::vector<Type> inputs = element.Leaves();
  const std::vector<Type> outputs = mapped.Leaves();
  const std::vector<std::string> results = BoundTensors(flat.result);
  if (results.size() != outputs.size())
    return InvalidArgument("the function does not give ", mapped);

  const InputSpeller speller(flat, ops);
  GraphFunction function{.stateful = true};
  for (const int leaf : ComponentOrder(element)) {
    function.parameters.push_back({flat.feeds[leaf], inputs[leaf].dtype()});
  }
  for (const int leaf : ComponentOrder(mapped)) {
    MUSTER_ASSIGN_OR_RETURN(std::string source, speller.Spell(results[leaf]));
    function.results.push_back({Concat("result_", leaf), outputs[leaf].dtype(), std::move(source)});
  }
  for (const Node& original : flat.nodes) {
    if (speller.IsFeed(original)) continue;
    for (std::string& input : function.nodes.emplace_back(original).inputs) {
      MUSTER_ASSIGN_OR_RETURN(input, speller.Spell(input));
    }
  }
  return function;
}

}  // namespace

absl::StatusOr<Sequence> AppendMapStage(const Sequence& sequence, const Value& function,
                                        const Type& mapped, const OpTable& ops) {
  const Graph& graph = sequence.graph();
  const Type& element = *sequence.element_type();
  MUSTER_ASSIGN_OR_RETURN(FlatFunction flat, Flatten(function, element));
  MUSTER_ASSIGN_OR_RETURN(GraphFunction body, ToFunction(flat, element, mapped, ops));
  // TensorFlow merges the libraries of datasets by name, so a function is named by its content.
  Digester digester;
  AddToDigest(body, digester);
  body.name = Concat("function_", digester.Finish());
  Attrs attrs = ElementAttrs(mapped);
  attrs.insert(
      {{"f", FunctionName{body.name}}, {"Targuments", Attr()}, {"preserve_cardinality", true}});

  flat.library.push_back(std::move(body));
  std::vector<GraphFunction> library = graph.functions();
  for (GraphFunction& added : flat.library) {
    if (graph.FindFunction(added.name) == nullptr) library.push_back(std::move(added));
  }

  std::vector<Node> nodes = graph.nodes();
  const auto retval = std::ranges::find(nodes, "_Retval", &Node::op);
  if (retval == nodes.end() || retval->inputs.empty()) {
    return InvalidArgument("a sequence's graph has no result");
  }
  const std::string name = Concat("sequence_map_", graph.digest());
  const std::string source = std::exchange(retval->inputs[0], name);
  nodes.insert(retval, {name, "MapDataset", {source}, std::move(attrs)});
  return Sequence(Graph(std::move(nodes), std::move(library), graph.producer()), sequence.bound(),
                  mapped);
}

}  // namespace muster::internal
