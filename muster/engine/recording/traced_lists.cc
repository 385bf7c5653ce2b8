#include "muster/engine/recording/traced_lists.h"

#include <algorithm>
#include <map>
#include <utility>

#include "muster/values/support/dispatch.h"

namespace muster::internal {
namespace {

Traced ListOf(const Tensor& value, TracedList items) {
  return {.value = value, .items = std::make_shared<const TracedList>(std::move(items))};
}

// One run of an op on lists. The op's own kernel has run, so its inputs are known to be in order.
class ListCall {
 public:
  ListCall(StepWriter& writer, const FlowNode& node, const TracedList& inputs,
           std::vector<Tensor> values)
      : writer_(writer), node_(node), inputs_(inputs), values_(std::move(values)) {}

  using Result = absl::StatusOr<TracedList>;

  Result Empty() { return List({}); }
  Result Reserve() { return List(TracedList(Integers(1)[0])); }
  Result FromValues() { return List(inputs_); }
  Result Property() { return TracedList{Traced::Constant(values_[0])}; }

  Result Resize() {
    TracedList items = Items();
    items.resize(Integers(1)[0]);
    return List(std::move(items));
  }

  Result PushBack() {
    TracedList items = Items();
    items.push_back(inputs_[1]);
    return List(std::move(items));
  }

  Result PopBack() {
    MUSTER_ASSIGN_OR_RETURN(const Traced last, Read(Items().back(), values_[1]));
    return TracedList{ListOf(values_[0], {Items().begin(), Items().end() - 1}), last};
  }

  Result GetItem() { return ReadEach({Items()[Integers(1)[0]]}); }
  Result GetValues() { return ReadEach(Items()); }
  Result SetItem() { return Place(Items(), Integers(1), {inputs_[2]}); }
  Result Stack() { return Pack(Items()); }

  Result Gather() {
    TracedList items;
    for (const int64_t index : Integers(1)) items.push_back(Items()[index]);
    return Pack(std::move(items));
  }

  Result FromTensor() {
    MUSTER_ASSIGN_OR_RETURN(TracedList rows, Unpack(inputs_[0]));
    return List(std::move(rows));
  }

  Result Scatter() {
    MUSTER_ASSIGN_OR_RETURN(const TracedList rows, Unpack(inputs_[0]));
    return Place(TracedList(std::max<int64_t>(Integers(3)[0], 0)), Integers(1), rows);
  }

  Result ScatterInto() {
    MUSTER_ASSIGN_OR_RETURN(const TracedList rows, Unpack(inputs_[1]));
    return Place(Items(), Integers(2), rows);
  }

  Result ZerosLike() { return List(*Zeroed(inputs_[0]).items); }

  Result AddN() {
    Traced sum;
    for (const Traced& term : inputs_) {
      MUSTER_ASSIGN_OR_RETURN(sum, Sum(sum, term));
    }
    return List(*sum.items);
  }

 private:
  const TracedList& Items() const { return *inputs_[0].items; }
  TracedList List(TracedList items) const { return {ListOf(values_[0], std::move(items))}; }

  std::vector<int64_t> Integers(int input) const {
    const Tensor& value = inputs_[input].value;
    std::vector<int64_t> integers;
    Dispatch(kIntegers, value.dtype(), [&]<typename T>() {
      integers.assign(value.values<T>().begin(), value.values<T>().end());
    }).IgnoreError();
    return integers;
  }

  // The item, for which the op gave `value`.
  absl::StatusOr<Traced> Read(Traced item, const Tensor& value) {
    if (!item.missing()) {
      item.value = value;
      return item;
    }
    MUSTER_ASSIGN_OR_RETURN(const Tensor zero, Tensor::Zeros(value.dtype(), {}));
    const Tensor shape = Tensor::Vector<int64_t>(value.shape());
    MUSTER_ASSIGN_OR_RETURN(
        const TracedList zeros,
        writer_.AddPart(node_, "Fill", {Traced::Constant(shape), Traced::Constant(zero)}));
    return zeros[0];
  }

  Result ReadEach(TracedList items) {
    for (size_t i = 0; i < items.size(); ++i) {
      MUSTER_ASSIGN_OR_RETURN(items[i], Read(items[i], values_[i]));
    }
    return items;
  }

  TracedList Place(TracedList items, const std::vector<int64_t>& indices,
                   const TracedList& placed) const {
    for (size_t i = 0; i < indices.size(); ++i) {
      if (indices[i] >= std::ssize(items)) items.resize(indices[i] + 1);
      items[indices[i]] = placed[i];
    }
    return List(std::move(items));
  }

  Result Pack(TracedList items) {
    if (ElementSize(values_[0].dtype()) == 0) return NotStatic(node_, "it stacks lists");
    if (items.empty()) return Property();
    for (int64_t i = 0; i < std::ssize(items); ++i) {
      MUSTER_ASSIGN_OR_RETURN(items[i], Read(items[i], values_[0].Row(i)));
    }
    return writer_.AddPart(node_, "Pack", items);
  }

  Result Unpack(const Traced& tensor) {
    if (tensor.value.rank() == 0) return NotStatic(node_, "it unstacks lists");
    if (tensor.value.dim(0) == 0) return TracedList();
    return writer_.AddPart(node_, "Unpack", {tensor}, static_cast<int>(tensor.value.dim(0)));
  }

  // Here and in Sum, an inner list keeps a stale value, which Read replaces.
  static Traced Zeroed(const Traced& tensor) {
    if (!tensor.items) return {};
    TracedList items;
    for (const Traced& item : *tensor.items) items.push_back(Zeroed(item));
    return ListOf(tensor.value, std::move(items));
  }

  absl::StatusOr<Traced> Sum(const Traced& a, const Traced& b) {
    if (a.missing() || b.missing()) return a.missing() ? b : a;
    if (!a.items || !b.items) {
      MUSTER_ASSIGN_OR_RETURN(const TracedList sum, writer_.AddPart(node_, "AddV2", {a, b}));
      return sum[0];
    }
    TracedList sums = *a.items;
    for (size_t i = 0; i < sums.size(); ++i) {
      MUSTER_ASSIGN_OR_RETURN(sums[i], Sum(sums[i], (*b.items)[i]));
    }
    return ListOf(a.value, std::move(sums));
  }

  StepWriter& writer_;
  const FlowNode& node_;
  const TracedList& inputs_;
  const std::vector<Tensor> values_;  // The outputs of the op's kernel.
};

struct ListOp {
  ListCall::Result (ListCall::*trace)();
  InputSet data;  // The tensors that become items. All other inputs are lists or constants.
};

const std::map<std::string_view, ListOp>& ListOps() {
  static const auto& ops = *new std::map<std::string_view, ListOp>{
      {"EmptyTensorList", {&ListCall::Empty}},
      {"TensorListReserve", {&ListCall::Reserve}},
      {"TensorListResize", {&ListCall::Resize}},
      {"TensorListLength", {&ListCall::Property}},
      {"TensorListElementShape", {&ListCall::Property}},
      {"TensorListPushBack", {&ListCall::PushBack, {1}}},
      {"TensorListPopBack", {&ListCall::PopBack}},
      {"TensorListGetItem", {&ListCall::GetItem}},
      {"TensorListSetItem", {&ListCall::SetItem, {2}}},
      {"TensorListStack", {&ListCall::Stack}},
      {"TensorListGather", {&ListCall::Gather}},
      {"TensorListFromTensor", {&ListCall::FromTensor, {0}}},
      {"TensorListScatterV2", {&ListCall::Scatter, {0}}},
      {"TensorListScatterIntoExistingList", {&ListCall::ScatterInto, {1}}},
      {"OptionalNone", {&ListCall::Empty}},
      {"OptionalFromValue", {&ListCall::FromValues, InputSet::All()}},
      {"OptionalHasValue", {&ListCall::Property}},
      {"OptionalGetValue", {&ListCall::GetValues}},
      {"ZerosLike", {&ListCall::ZerosLike}},
      {"AddN", {&ListCall::AddN}},
  };
  return ops;
}

}  // namespace

bool IsListOp(const FlowNode& node, const TracedList& inputs) {
  if (node.op == "ZerosLike" || node.op == "AddN") return !inputs.empty() && inputs[0].items;
  return ListOps().contains(node.op);
}

absl::StatusOr<TracedList> TraceListOp(StepWriter& writer, const FlowNode& node,
                                       const TracedList& inputs) {
  const ListOp& op = ListOps().at(node.op);
  const auto count = static_cast<int>(inputs.size());
  for (int i = 0; i < count; ++i) {
    if (inputs[i].items) continue;
    if (ElementSize(inputs[i].value.dtype()) == 0) return NotStatic(node, "an input is an object");
    if (!inputs[i].constant && !op.data.Contains(i, count)) {
      return NotStatic(node, "data decides an index, a length or a shape of a list");
    }
  }
  MUSTER_ASSIGN_OR_RETURN(std::vector<Tensor> values, writer.Run(node, inputs));
  return (ListCall(writer, node, inputs, std::move(values)).*op.trace)();
}

}  // namespace muster::internal
