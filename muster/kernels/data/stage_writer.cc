// Writes a dataset back as a graph, from the node and the inputs that each stage remembers.

#include "absl/container/flat_hash_map.h"
#include "muster/engine/support/resource_names.h"
#include "muster/engine/support/variable.h"
#include "muster/kernels/data/stage.h"
#include "muster/kernels/state/table.h"
#include "muster/kernels/support/variants.h"
#include "muster/kernels/variants/composites.h"
#include "muster/kernels/variants/variant_arrays.h"
#include "muster/values/support/sequence_writer.h"

namespace muster::internal {
namespace {

bool IsData(const Tensor& tensor) { return ElementSize(tensor.dtype()) != 0; }

// Each method gives the name of the node that it wrote. Stage::kMaxDepth and kMaxStacks bound
// the recursion.
class StageWriter {
 public:
  absl::StatusOr<std::string> WriteStage(const Stage& stage) {
    const StageNode* const node = stage.node();
    if (node == nullptr) return Unimplemented("a window of a dataset cannot leave its graph");
    std::vector<std::string> inputs;
    for (const Tensor& input : stage.inputs()) {
      MUSTER_ASSIGN_OR_RETURN(inputs.emplace_back(), WriteTensor(input));
    }
    return writer_.Copy(node->op, std::move(inputs), node->attrs, node->library);
  }

  SequenceWriter& writer() { return writer_; }

 private:
  absl::StatusOr<std::string> WriteTensor(const Tensor& tensor) {
    if (IsData(tensor)) return writer_.Bind(tensor);
    const Object* const object = tensor.object<Object>();
    if (const auto found = written_.find(object); found != written_.end()) return found->second;
    MUSTER_ASSIGN_OR_RETURN(std::string name, WriteObject(tensor));
    return written_[object] = std::move(name);
  }

  absl::StatusOr<std::string> WriteObject(const Tensor& tensor) {
    if (const auto* stage = tensor.object<Stage>()) return WriteStage(*stage);
    if (const auto* unused = tensor.object<UnusedResource>()) return writer_.Add(unused->op, {});
    if (const auto* table = tensor.object<Table>()) return WriteTable(*table);
    if (tensor.object<Variable>() != nullptr) {
      MUSTER_ASSIGN_OR_RETURN(const Variable* variable, InitializedVariable(tensor));
      if (IsData(variable->value)) return WriteVariable(variable->value);
    }
    if (tensor.dtype() == DType::kVariant) return WriteVariants(tensor);
    return Unimplemented(
        "a dataset cannot leave its graph if it holds a resource other than a variable or a table");
  }

  absl::StatusOr<std::string> WriteVariants(const Tensor& variants) {
    MUSTER_ASSIGN_OR_RETURN(const std::vector<Tensor> scalars, FlattenVariants(variants));
    if (scalars.empty() || scalars[0].object<Stage>() == nullptr) {
      MUSTER_ASSIGN_OR_RETURN(std::string bytes, SerializeVariants(variants));
      return writer_.Add("ParseTensor", {writer_.Bind(Tensor::Scalar(std::move(bytes)))},
                         {{"out_type", DType::kVariant}});
    }
    if (++stacks_ > kMaxStacks)
      return ResourceExhausted("stacks of datasets lie more than ", kMaxStacks, " deep");
    std::vector<std::string> rows;
    for (const Tensor& row : variants.object<VariantRows>()->rows) {
      MUSTER_ASSIGN_OR_RETURN(rows.emplace_back(), WriteTensor(row));
    }
    --stacks_;
    Attrs attrs = {{"T", DType::kVariant}, {"N", std::ssize(rows)}};
    return writer_.Add("Pack", std::move(rows), std::move(attrs));
  }

  std::string WriteVariable(const Tensor& value) {
    const std::string handle = writer_.Add("VarHandleOp", {},
                                           {{"dtype", value.dtype()},
                                            {"shape", PartialShape::UnknownRank()},
                                            {"shared_name", kAnonymousName}});
    const std::string initial = writer_.Bind(value);
    return HandleAfter(
        handle, writer_.Add("AssignVariableOp", {handle, initial}, {{"dtype", value.dtype()}}));
  }

  absl::StatusOr<std::string> WriteTable(const Table& table) {
    MUSTER_ASSIGN_OR_RETURN(auto entries, table.Export());
    const TableType& type = table.type();
    // Without a shared name, TensorFlow would drop the table as soon as the dataset is loaded.
    Attrs attrs = {
        {"key_dtype", type.key}, {"value_dtype", type.value}, {"use_node_name_sharing", true}};
    std::string op = type.is_mutable ? "MutableHashTableV2" : "HashTableV2";
    if (!type.value_shape.empty()) {
      op = "MutableHashTableOfTensorsV2";
      attrs.emplace("value_shape", PartialShape(type.value_shape));
    }
    const std::string handle = writer_.Add(std::move(op), {}, std::move(attrs));
    const std::string keys = writer_.Bind(std::move(entries.first));
    const std::string values = writer_.Bind(std::move(entries.second));
    return HandleAfter(handle, writer_.Add("LookupTableImportV2", {handle, keys, values},
                                           {{"Tin", type.key}, {"Tout", type.value}}));
  }

  std::string HandleAfter(const std::string& handle, const std::string& initializer) {
    return writer_.Add("Identity", {handle, "^" + initializer}, {{"T", DType::kResource}});
  }

  static constexpr int kMaxStacks = 4;

  int stacks_ = 0;
  SequenceWriter writer_;
  absl::flat_hash_map<const Object*, std::string> written_;
};

}  // namespace

absl::StatusOr<Sequence> Stage::ToSequence(std::optional<Type> element_type) const {
  StageWriter stages;
  MUSTER_ASSIGN_OR_RETURN(std::string dataset, stages.WriteStage(*this));
  return std::move(stages.writer()).Finish(std::move(dataset), std::move(element_type));
}

}  // namespace muster::internal
