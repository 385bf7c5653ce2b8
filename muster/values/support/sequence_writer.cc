#include "muster/values/support/sequence_writer.h"

#include "muster/base/status.h"
#include "muster/values/support/graph_digest.h"

namespace muster::internal {
namespace {

// Attributes that start with "_" are hints to TensorFlow's own runtime.
bool IsMetadata(std::string_view attr) { return attr.starts_with('_') || attr == "metadata"; }

Attr ForgetSizes(const Attr& shapes) {
  const auto* list = shapes.As<std::vector<Attr>>();
  if (list == nullptr) return shapes;
  std::vector<Attr> ranks = *list;
  for (Attr& item : ranks) {
    const auto* shape = item.As<PartialShape>();
    if (shape == nullptr || shape->sizes().empty()) continue;
    Shape sizes = shape->sizes();
    std::ranges::fill(sizes, PartialShape::kUnknown);
    item = PartialShape(std::move(sizes));
  }
  return ranks;
}

// Declared sizes decide one thing, the cardinality of an unbatched dataset, and stay only for that.
void ForgetDeclaredSizes(std::vector<Node>& nodes) {
  absl::flat_hash_set<std::string> unbatched;
  for (const Node& node : nodes) {
    if (node.op == "UnbatchDataset") unbatched.insert(node.inputs.begin(), node.inputs.end());
  }
  for (Node& node : nodes) {
    const auto shapes = node.attrs.find("output_shapes");
    if (shapes == node.attrs.end() || unbatched.contains(node.name)) continue;
    shapes->second = ForgetSizes(shapes->second);
  }
}

}  // namespace

std::string SequenceWriter::NodeName(size_t position) { return Concat("node_", position); }

std::string SequenceWriter::Bind(Tensor tensor) {
  Attrs attrs = {{"T", tensor.dtype()}, {"index", std::ssize(bound_)}};
  bound_.push_back(std::move(tensor));
  return Add("_Arg", {}, std::move(attrs));
}

std::string SequenceWriter::Add(std::string op, std::vector<std::string> inputs, Attrs attrs) {
  nodes_.push_back({NodeName(nodes_.size()), std::move(op), std::move(inputs), std::move(attrs)});
  return nodes_.back().name;
}

absl::StatusOr<std::string> SequenceWriter::Copy(std::string_view op,
                                                 std::vector<std::string> inputs,
                                                 const Attrs& attrs, const Graph& library) {
  Node node;
  MUSTER_RETURN_IF_ERROR(Import(op, attrs, library, node));
  return Add(std::move(node.op), std::move(inputs), std::move(node.attrs));
}

Sequence SequenceWriter::Finish(std::string dataset, std::optional<Type> element_type) && {
  ForgetDeclaredSizes(nodes_);
  nodes_.push_back(
      {"dataset", "_Retval", {std::move(dataset)}, {{"T", DType::kVariant}, {"index", 0}}});
  return {Graph(std::move(nodes_), std::move(functions_), producer_), std::move(bound_),
          std::move(element_type)};
}

absl::Status SequenceWriter::Import(std::string_view op, const Attrs& attrs, const Graph& library,
                                    Node& out) {
  out.op = op;
  if (library.FindFunction(op) != nullptr) {
    MUSTER_ASSIGN_OR_RETURN(out.op, ImportFunction(op, library));
  }
  for (const auto& [name, attr] : attrs) {
    if (IsMetadata(name)) continue;
    MUSTER_ASSIGN_OR_RETURN(Attr imported, ImportAttr(attr, library));
    out.attrs.emplace_hint(out.attrs.end(), name, std::move(imported));
  }
  return absl::OkStatus();
}

absl::StatusOr<Attr> SequenceWriter::ImportAttr(const Attr& attr, const Graph& library) {
  if (const auto* function = attr.As<FunctionName>()) {
    MUSTER_ASSIGN_OR_RETURN(std::string name, ImportFunction(function->name, library));
    return Attr(FunctionName{std::move(name)});
  }
  const auto* list = attr.As<std::vector<Attr>>();
  if (list == nullptr || list->empty() || list->front().As<FunctionName>() == nullptr) return attr;
  std::vector<Attr> functions = *list;
  for (Attr& item : functions) {
    MUSTER_ASSIGN_OR_RETURN(item, ImportAttr(item, library));
  }
  return Attr(std::move(functions));
}

absl::StatusOr<std::string> SequenceWriter::ImportFunction(std::string_view name,
                                                           const Graph& library) {
  std::pair key(library.digest(), std::string(name));
  if (const auto found = imported_.find(key); found != imported_.end()) return found->second;
  const GraphFunction* const source = library.FindFunction(name);
  if (source == nullptr) return InvalidArgument("the dataset lacks the function ", Quote(name));
  if (++import_depth_ > kMaxNesting) {
    return InvalidArgument("the dataset's function ", Quote(name),
                           " calls itself, or lies more than ", kMaxNesting, " calls deep");
  }

  GraphFunction function{.parameters = source->parameters,
                         .results = source->results,
                         .effects = source->effects,
                         .stateful = source->stateful};
  function.nodes.reserve(source->nodes.size());
  for (const Node& node : source->nodes) {
    function.nodes.push_back({.name = node.name, .inputs = node.inputs});
    MUSTER_RETURN_IF_ERROR(Import(node.op, node.attrs, library, function.nodes.back()));
  }
  --import_depth_;

  // TensorFlow merges the libraries of datasets by name, so different functions may never share
  // one.
  Digester digester;
  AddToDigest(function, digester);
  const Digest digest = digester.Finish();
  function.name = Concat("function_", digest);
  const std::string& new_name = imported_[std::move(key)] = function.name;
  if (function_digests_.insert(digest).second) functions_.push_back(std::move(function));
  return new_name;
}

}  // namespace muster::internal
