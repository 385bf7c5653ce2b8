#include "muster/executors/eager/flatten.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "muster/base/status.h"
#include "muster/engine/support/leaf_binding.h"
#include "muster/engine/support/node_scope.h"
#include "muster/executors/internal/tuples.h"
#include "muster/executors/lambda/evaluator.h"
#include "muster/values/support/find_attr.h"

namespace muster::internal {
namespace {

// A value while a function is traced.
struct Symbol final : Handle::State {
  Binding binding;
  bool open = false;
  std::optional<Value> known;  // A constant or a function.
  std::vector<Handle> elements;
};

Attr RenameFunctions(const Attr& attr, const std::string& prefix) {
  if (const auto* function = attr.As<FunctionName>()) return FunctionName{prefix + function->name};
  const auto* const list = attr.As<std::vector<Attr>>();
  if (list == nullptr) return attr;
  std::vector<Attr> renamed;
  for (const Attr& item : *list) renamed.push_back(RenameFunctions(item, prefix));
  return renamed;
}

void RenameFunctions(const Graph& graph, const std::string& prefix, Node& node) {
  if (graph.FindFunction(node.op) != nullptr) node.op = prefix + node.op;
  for (auto& [name, attr] : node.attrs) attr = RenameFunctions(attr, prefix);
}

bool NamesState(const Node& node) { return node.attrs.contains("shared_name"); }

// An executor that writes its calls down as one graph. The first failure spoils the whole trace.
class Tracer final : public Executor {
 public:
  Handle CreateValue(Value value) override {
    auto symbol = std::make_shared<Symbol>();
    if (!value.is_tuple()) symbol->known = value;
    for (size_t i = 0; value.is_tuple() && i < value.elements().size(); ++i) {
      symbol->elements.push_back(CreateValue(value[i]));
    }
    return Handle(std::move(symbol));
  }

  Handle CreateTuple(std::vector<Handle> elements, Names /*names*/) override {
    auto symbol = std::make_shared<Symbol>();
    symbol->elements = std::move(elements);
    return Handle(std::move(symbol));
  }

  Handle CreateSelection(Handle source, Selector selector) override {
    const auto symbol = source.As<Symbol>();
    if (symbol->open) return source;
    const absl::StatusOr<size_t> index = ResolveSelector(selector, symbol->elements.size(), {});
    return index.ok() ? symbol->elements[*index] : Fail(index.status());
  }

  Handle CreateCall(Handle function, std::optional<Handle> argument, const CallOptions&) override {
    const std::optional<Value> callee = function.As<Symbol>()->known;
    const auto* const leaf = callee && callee->is_computation()
                                 ? callee->computation().As<Computation::Leaf>()
                                 : nullptr;
    if (leaf == nullptr || leaf->parameter.has_value() != argument.has_value()) {
      return Fail(InvalidArgument("the function calls more than graphs"));
    }
    absl::StatusOr<Handle> result = AddLeaf(*leaf, argument);
    return result.ok() ? *std::move(result) : Fail(result.status());
  }

  Pending<Value> Compute(Handle /*value*/, const CancelToken& /*cancel*/) override {
    return absl::FailedPreconditionError("a trace computes nothing");
  }

  Handle MakeParameter(const Type& type) {
    auto symbol = std::make_shared<Symbol>();
    if (type.is_tuple()) {
      for (const Type& element : type.elements())
        symbol->elements.push_back(MakeParameter(element));
    } else if (type.kind() == Type::Kind::kPlacement) {
      symbol->open = true;
    } else {
      symbol->binding = {type.is_sequence() ? Binding::Kind::kSequence : Binding::Kind::kTensor,
                         AddFeed()};
    }
    return Handle(std::move(symbol));
  }

  absl::StatusOr<FlatFunction> Finish(const Handle& result) && {
    MUSTER_RETURN_IF_ERROR(failure_);
    MUSTER_ASSIGN_OR_RETURN(flat_.result, ToBinding(result));
    return std::move(flat_);
  }

 private:
  using Feeds = std::map<std::pair<std::string_view, int>, std::string>;

  Handle Fail(const absl::Status& status) {
    failure_.Update(status);
    return CreateTuple({}, {});
  }

  std::string AddFeed() {
    flat_.nodes.push_back({.name = Concat("feed_", flat_.feeds.size()), .op = "Placeholder"});
    return flat_.feeds.emplace_back(flat_.nodes.back().name);
  }

  absl::StatusOr<Binding> ToBinding(const Handle& handle) {
    const auto symbol = handle.As<Symbol>();
    if (symbol->open || (symbol->known && !symbol->known->is_tensor())) {
      return InvalidArgument("the function passes on a value that no graph can hold");
    }
    Binding binding = symbol->binding;
    if (symbol->known) {
      const Tensor& value = symbol->known->tensor();
      binding = {Binding::Kind::kTensor, Concat("constant_", flat_.nodes.size())};
      flat_.nodes.push_back({.name = binding.tensor,
                             .op = "Const",
                             .attrs = {{"dtype", value.dtype()}, {"value", value}}});
    }
    for (const Handle& element : symbol->elements) {
      MUSTER_ASSIGN_OR_RETURN(binding.elements.emplace_back(), ToBinding(element));
    }
    return binding;
  }

  absl::Status MatchFeeds(const Binding& parameter, const Handle& argument, Feeds& feeds) {
    const auto symbol = argument.As<Symbol>();
    if (parameter.kind == Binding::Kind::kTuple) {
      if (!symbol->open && symbol->elements.size() != parameter.elements.size()) {
        return InvalidArgument("an argument does not fit its graph");
      }
      for (size_t i = 0; i < parameter.elements.size(); ++i) {
        MUSTER_RETURN_IF_ERROR(MatchFeeds(parameter.elements[i],
                                          symbol->open ? argument : symbol->elements[i], feeds));
      }
      return absl::OkStatus();
    }
    MUSTER_ASSIGN_OR_RETURN(const Binding given, symbol->open ? Binding{parameter.kind, AddFeed()}
                                                              : ToBinding(argument));
    if (given.kind != parameter.kind) return InvalidArgument("an argument does not fit its graph");
    MUSTER_ASSIGN_OR_RETURN(const Edge edge, Edge::Parse(parameter.tensor));
    feeds[{edge.node, edge.index}] = given.tensor;
    return absl::OkStatus();
  }

  static absl::StatusOr<std::string> Redirect(const std::string& input, const std::string& prefix,
                                              const Feeds& feeds) {
    MUSTER_ASSIGN_OR_RETURN(const Edge edge, Edge::Parse(input));
    const auto fed = feeds.find({edge.node, edge.index});
    const std::string source =
        fed != feeds.end() ? fed->second : Concat(prefix, edge.node, ":", edge.index);
    return edge.control ? "^" + source.substr(0, source.find(':')) : source;
  }

  absl::StatusOr<Handle> FromBinding(const Binding& result, const std::string& prefix,
                                     const Feeds& feeds) {
    auto symbol = std::make_shared<Symbol>();
    symbol->binding.kind = result.kind;
    if (result.kind != Binding::Kind::kTuple) {
      MUSTER_ASSIGN_OR_RETURN(symbol->binding.tensor, Redirect(result.tensor, prefix, feeds));
    }
    for (const Binding& element : result.elements) {
      MUSTER_ASSIGN_OR_RETURN(symbol->elements.emplace_back(), FromBinding(element, prefix, feeds));
    }
    return Handle(std::move(symbol));
  }

  absl::StatusOr<Handle> AddLeaf(const Computation::Leaf& leaf,
                                 const std::optional<Handle>& argument) {
    constexpr size_t kMostNodes = 100'000;
    if (flat_.nodes.size() > kMostNodes) return ResourceExhausted("the function is too large");
    Feeds feeds;
    GraphCut cut{.fetches = BoundTensors(leaf.result)};
    if (argument) {
      MUSTER_RETURN_IF_ERROR(MatchFeeds(*leaf.parameter, *argument, feeds));
      cut.feeds = BoundTensors(*leaf.parameter);
    }
    MUSTER_ASSIGN_OR_RETURN(const NodeScope scope, NodeScope::OfCut(leaf.graph, cut));
    MUSTER_ASSIGN_OR_RETURN(const std::string library_prefix, AddLibrary(leaf));
    const std::string prefix = Concat("call_", flat_.nodes.size(), "/");
    for (int i = 0; i < std::ssize(scope.nodes()); ++i) {
      if (!scope.needed(i)) continue;
      Node& node = flat_.nodes.emplace_back(scope.nodes()[i]);
      node.name = prefix + node.name;
      node.attrs.erase("_class");
      RenameFunctions(leaf.graph, library_prefix, node);
      for (std::string& input : node.inputs) {
        MUSTER_ASSIGN_OR_RETURN(input, Redirect(input, prefix, feeds));
      }
      if (const auto* const frame = FindAttr<std::string>(node, "frame_name")) {
        node.attrs["frame_name"] = prefix + *frame;
      }
    }
    return FromBinding(leaf.result, prefix, feeds);
  }

  // Gives the prefix of the leaf's functions in the flat library.
  absl::StatusOr<std::string> AddLibrary(const Computation::Leaf& leaf) {
    const Graph& graph = leaf.graph;
    const auto is_idle_initializer = [&](const Node& node) {
      return node.name == leaf.initializer && node.op == "NoOp" && node.inputs.empty();
    };
    const auto has_state = [](const std::vector<Node>& nodes) {
      return std::ranges::any_of(nodes, NamesState);
    };
    if ((!leaf.initializer.empty() && std::ranges::none_of(graph.nodes(), is_idle_initializer)) ||
        has_state(graph.nodes()) ||
        std::ranges::any_of(graph.functions(), has_state, &GraphFunction::nodes)) {
      return InvalidArgument("a graph has state, which must be fresh for each call");
    }
    const std::string prefix = Concat("g", graph.digest(), "_");
    if (!libraries_.insert(prefix).second) return prefix;
    for (const GraphFunction& original : graph.functions()) {
      GraphFunction& function = flat_.library.emplace_back(original);
      function.name = prefix + function.name;
      for (Node& node : function.nodes) RenameFunctions(graph, prefix, node);
    }
    return prefix;
  }

  FlatFunction flat_;
  std::set<std::string> libraries_;
  absl::Status failure_;
};

}  // namespace

absl::StatusOr<FlatFunction> Flatten(const Value& function, const Type& parameter) {
  Tracer tracer;
  Evaluator evaluator(tracer, {});
  const TermPointer argument = Evaluator::FromHandle(tracer.MakeParameter(parameter));
  MUSTER_ASSIGN_OR_RETURN(const Handle result, evaluator.ToHandle(evaluator.Call(
                                                   evaluator.FromValue(function), argument)));
  return std::move(tracer).Finish(result);
}

}  // namespace muster::internal
