#include "muster/values/sequence.h"

#include <algorithm>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "muster/base/status.h"
#include "muster/base/support/lru_cache.h"
#include "muster/values/support/components.h"
#include "muster/values/support/find_attr.h"
#include "muster/values/support/sequence_writer.h"
#include "muster/values/value.h"

namespace muster {
namespace {

using internal::FindAttr;
using internal::SequenceWriter;

// Rewrites a dataset graph as TensorFlow wrote it, node for node.
class Normalizer {
 public:
  explicit Normalizer(const Graph& graph) : graph_(graph), writer_(graph.producer()) {}

  absl::StatusOr<Sequence> Run(std::optional<Type> element_type) && {
    MUSTER_RETURN_IF_ERROR(IndexNodes());
    for (const Node& node : graph_.nodes()) {
      if (&node != result_) MUSTER_RETURN_IF_ERROR(Write(node));
    }
    MUSTER_ASSIGN_OR_RETURN(std::string dataset, Rename(result_->inputs[0]));
    return std::move(writer_).Finish(std::move(dataset), std::move(element_type));
  }

 private:
  absl::Status IndexNodes() {
    positions_.reserve(graph_.nodes().size());
    for (const Node& node : graph_.nodes()) {
      if (node.op == "_Arg") return InvalidArgument("a dataset graph may have no _Arg node");
      if (node.op == "_Retval") {
        if (result_ != nullptr) return InvalidArgument("the dataset graph has two _Retval nodes");
        result_ = &node;
      } else if (!positions_.emplace(node.name, positions_.size()).second) {
        return InvalidArgument("the dataset graph has two nodes named ", Quote(node.name));
      }
      if (node.op == "CacheDatasetV2" && node.inputs.size() > 2) caches_.insert(node.inputs[2]);
    }
    if (result_ == nullptr || result_->inputs.empty()) {
      return InvalidArgument("the dataset graph has no _Retval node that takes the dataset");
    }
    return absl::OkStatus();
  }

  absl::Status Write(const Node& node) {
    if (node.op == "Const" && node.inputs.empty()) {
      const auto* dtype = FindAttr<DType>(node, "dtype");
      if (dtype != nullptr && *dtype == DType::kResource) {
        // A handle from the sender's process, which stands for state that starts afresh here.
        writer_.Add(caches_.contains(node.name) ? "DummyMemoryCache" : "DummySeedGenerator", {});
        return absl::OkStatus();
      }
      if (const auto* value = FindAttr<Tensor>(node, "value")) {
        writer_.Bind(*value);
        return absl::OkStatus();
      }
    }
    std::vector<std::string> inputs(node.inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      MUSTER_ASSIGN_OR_RETURN(inputs[i], Rename(node.inputs[i]));
    }
    return writer_.Copy(node.op, std::move(inputs), node.attrs, graph_).status();
  }

  absl::StatusOr<std::string> Rename(std::string_view input) const {
    const size_t first = input.starts_with('^') ? 1 : 0;
    const size_t last = std::min(input.rfind(':'), input.size());
    const auto found = positions_.find(input.substr(first, last - first));
    if (found == positions_.end()) {
      return InvalidArgument("the dataset graph has no node for the input ", Quote(input));
    }
    const std::string_view output = input.substr(last);
    return Concat(input.substr(0, first), SequenceWriter::NodeName(found->second),
                  output == ":0" ? "" : output);
  }

  const Graph& graph_;
  SequenceWriter writer_;
  absl::flat_hash_map<std::string_view, size_t> positions_;
  absl::flat_hash_set<std::string_view> caches_;
  const Node* result_ = nullptr;
};

// The types of an element's components.
absl::StatusOr<std::vector<Type>> ComponentTypes(const Type& element) {
  MUSTER_RETURN_IF_ERROR(Type::Sequence(element).Validate());
  const std::vector<Type> leaves = element.Leaves();
  if (leaves.empty()) return InvalidArgument("an element of type ", element, " holds no tensor");
  std::vector<Type> components;
  for (const int leaf : internal::ComponentOrder(element)) components.push_back(leaves[leaf]);
  return components;
}

// The attributes by which a dataset op declares its components.
Attrs Declare(std::span<const Type> components, std::string types_attr = "output_types") {
  std::vector<Attr> dtypes;
  std::vector<Attr> shapes;
  for (const Type& component : components) {
    dtypes.emplace_back(component.dtype());
    shapes.emplace_back(component.shape());
  }
  return {{std::move(types_attr), std::move(dtypes)}, {"output_shapes", std::move(shapes)}};
}

std::string WriteSlices(std::vector<Tensor> columns, std::span<const Type> rows,
                        SequenceWriter& writer) {
  std::vector<std::string> inputs;
  for (Tensor& column : columns) inputs.push_back(writer.Bind(std::move(column)));
  return writer.Add("TensorSliceDataset", std::move(inputs), Declare(rows, "Toutput_types"));
}

// The type of a row of `columns`, or of a batch of rows.
absl::StatusOr<Type> SliceType(const Value& columns, bool batched) {
  if (columns.is_tuple()) {
    std::vector<Type> elements;
    for (const Value& element : columns.elements()) {
      MUSTER_ASSIGN_OR_RETURN(elements.emplace_back(), SliceType(element, batched));
    }
    return Type::Tuple(std::move(elements), columns.names());
  }
  if (!columns.is_tensor() || columns.tensor().rank() == 0) {
    return InvalidArgument("only tensors of rank 1 or more can be sliced, but got ", columns);
  }
  const Shape row = columns.tensor().shape().AxesFrom(1);
  return Type::Tensor(columns.tensor().dtype(),
                      batched ? row.WithLeading(PartialShape::kUnknown) : row);
}

// Slices columns of one outline. It is bound to them in `order`, and then, if it batches, to the
// batch size and to whether a short batch is dropped.
struct SlicingProgram {
  Graph graph;
  Type element;
  std::vector<int> order;
};

// Digests all that a SlicingProgram depends on, and lists the tensors.
void OutlineRows(const Value& columns, Digester& digester, std::vector<const Tensor*>& leaves) {
  digester.AddNumber(static_cast<uint64_t>(columns.kind()));
  if (columns.is_tuple()) {
    digester.AddNumber(columns.elements().size());
    for (size_t i = 0; i < columns.elements().size(); ++i) {
      OutlineRows(columns[i], digester.AddText(columns.names()[i]), leaves);
    }
  } else if (columns.is_tensor()) {
    const Tensor& tensor = *leaves.emplace_back(&columns.tensor());
    digester.AddNumber(static_cast<uint64_t>(tensor.dtype())).AddNumber(tensor.rank());
    for (int axis = 1; axis < tensor.rank(); ++axis) digester.AddNumber(tensor.dim(axis));
  }
}

absl::StatusOr<SlicingProgram> WriteSlicing(const Value& columns, bool batched) {
  MUSTER_ASSIGN_OR_RETURN(Type element, SliceType(columns, /*batched=*/false));
  MUSTER_ASSIGN_OR_RETURN(std::vector<Type> components, ComponentTypes(element));
  SequenceWriter writer;
  std::string dataset = WriteSlices(internal::ToComponents(element, columns), components, writer);
  if (batched) {
    MUSTER_ASSIGN_OR_RETURN(element, SliceType(columns, /*batched=*/true));
    MUSTER_ASSIGN_OR_RETURN(components, ComponentTypes(element));
    const std::string size = writer.Bind(Tensor::Scalar<int64_t>(1));
    const std::string drop_remainder = writer.Bind(Tensor::Scalar(false));
    dataset = writer.Add("BatchDatasetV2", {dataset, size, drop_remainder}, Declare(components));
  }
  const Sequence sequence = std::move(writer).Finish(std::move(dataset), element);
  return SlicingProgram{sequence.graph(), element, internal::ComponentOrder(element)};
}

absl::StatusOr<Sequence> EmptySequence(const Type& element, std::span<const Type> components) {
  std::vector<Tensor> columns;
  for (const Type& component : components) {
    Shape row = component.shape().sizes();
    std::ranges::replace(row, PartialShape::kUnknown, 0);
    MUSTER_ASSIGN_OR_RETURN(columns.emplace_back(),
                            Tensor::Allocate(component.dtype(), row.WithLeading(0)));
  }
  SequenceWriter writer;
  std::string dataset = WriteSlices(std::move(columns), components, writer);
  return std::move(writer).Finish(std::move(dataset), element);
}

// TensorFlow shares a table among all graphs whose nodes have one name, so each gets its content's.
void NameSharedState(const Sequence& sequence, std::vector<Node>& nodes) {
  std::optional<Digest> digest;
  for (Node& node : nodes) {
    const auto* by_node_name = FindAttr<bool>(node, "use_node_name_sharing");
    if (by_node_name == nullptr || !*by_node_name) continue;
    if (!digest) digest = Value(sequence).ComputeDigest(HashFunction::kSha256);
    node.attrs.insert_or_assign("shared_name", Concat(node.name, "_", *digest));
  }
}

}  // namespace

absl::StatusOr<Sequence> Sequence::FromDatasetGraph(const Graph& graph,
                                                    std::optional<Type> element_type) {
  return Normalizer(graph).Run(std::move(element_type));
}

absl::StatusOr<Sequence> Sequence::FromSlices(const Value& columns,
                                              std::optional<int64_t> batch_size) {
  if (batch_size && *batch_size < 1) {
    return InvalidArgument("the batch size must be positive, but is ", *batch_size);
  }
  // A cohort's clients differ only in their rows, and writing a graph costs more than a small step.
  constexpr size_t kRemembered = 64;
  static auto* const programs =
      new internal::LruCache<Digest, std::shared_ptr<const SlicingProgram>>(kRemembered);
  Digester digester;
  std::vector<const Tensor*> leaves;
  OutlineRows(columns, digester.AddNumber(batch_size ? 1 : 0), leaves);
  const Digest key = digester.Finish();
  std::shared_ptr<const SlicingProgram> program = programs->Find(key).value_or(nullptr);
  if (!program) {
    MUSTER_ASSIGN_OR_RETURN(SlicingProgram written, WriteSlicing(columns, batch_size.has_value()));
    program = programs->Insert(key, std::make_shared<const SlicingProgram>(std::move(written)));
  }

  std::vector<Tensor> bound;
  bound.reserve(leaves.size() + 2);
  for (const int leaf : program->order) {
    if (bound.emplace_back(*leaves[leaf]).dim(0) == bound[0].dim(0)) continue;
    return InvalidArgument("the tensors differ in their number of rows: ", bound[0].shape(),
                           " and ", bound.back().shape());
  }
  if (batch_size) bound.insert(bound.end(), {Tensor::Scalar(*batch_size), Tensor::Scalar(false)});
  return Sequence(program->graph, std::move(bound), program->element);
}

absl::StatusOr<Sequence> Sequence::FromElements(const Type& element_type,
                                                std::span<const Value> elements) {
  MUSTER_ASSIGN_OR_RETURN(const std::vector<Type> components, ComponentTypes(element_type));
  if (elements.empty()) return EmptySequence(element_type, components);

  SequenceWriter writer;
  std::vector<std::string> inputs;
  std::vector<Attr> input_types;
  for (size_t i = 0; i < elements.size(); ++i) {
    MUSTER_RETURN_IF_ERROR(Annotate(elements[i].CheckType(element_type), "element ", i));
    for (Tensor& tensor : internal::ToComponents(element_type, elements[i])) {
      input_types.emplace_back(tensor.dtype());
      inputs.push_back(writer.Bind(std::move(tensor)));
    }
  }
  Attrs attrs = Declare(components);
  attrs.emplace("Tinput_types", std::move(input_types));
  std::string dataset = writer.Add("ListDataset", std::move(inputs), std::move(attrs));
  return std::move(writer).Finish(std::move(dataset), element_type);
}

Graph Sequence::ToDatasetGraph() const {
  std::vector<Node> nodes = graph().nodes();
  for (Node& node : nodes) {
    const int64_t* const index = node.op == "_Arg" ? FindAttr<int64_t>(node, "index") : nullptr;
    if (index == nullptr || *index < 0 || *index >= std::ssize(bound())) continue;
    const Tensor& value = bound()[*index];
    node.op = "Const";
    node.attrs = {{"dtype", value.dtype()}, {"value", value}};
  }
  NameSharedState(*this, nodes);
  return Graph(std::move(nodes), graph().functions(), graph().producer());
}

}  // namespace muster
