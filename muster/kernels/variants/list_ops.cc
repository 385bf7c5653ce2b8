// Ops that make tensor lists, and read and change them an item at a time.

#include "muster/kernels/support/arguments.h"
#include "muster/kernels/variants/tensor_list.h"
#include "muster/kernels/variants/variant_ops.h"

namespace muster::internal {
namespace {

absl::Status ExpectFits(const TensorList& list, const Tensor& item) {
  if (item.dtype() == list.dtype && list.element_shape.Accepts(item.shape())) return {};
  return InvalidArgument("a list of ", list.dtype, list.element_shape, " cannot hold ",
                         item.TypeString());
}

// What an item that was never set reads as. Its shape may come from `others`.
absl::StatusOr<Tensor> UnsetItem(const TensorList& list, const Tensor& element_shape,
                                 std::span<const Tensor> others) {
  MUSTER_ASSIGN_OR_RETURN(const PartialShape declared, DeclaredShape(list, element_shape));
  if (declared.fully_known()) others = {};
  MUSTER_ASSIGN_OR_RETURN(Shape shape, CommonShape(declared, others));
  return Tensor::Zeros(list.dtype, std::move(shape));
}

absl::Status Empty(KernelContext& context, DType dtype) {
  MUSTER_ASSIGN_OR_RETURN(auto list, NewList(dtype, context.input(0)));
  MUSTER_ASSIGN_OR_RETURN(list->capacity,
                          ReadScalar<int32_t>(context.input(1), "max_num_elements"));
  return SetResult(context, Tensor::Variant(std::move(list)));
}

absl::Status Reserve(KernelContext& context, DType dtype) {
  MUSTER_ASSIGN_OR_RETURN(auto list, NewList(dtype, context.input(0)));
  MUSTER_ASSIGN_OR_RETURN(const int length, ReadScalar<int32_t>(context.input(1), "num_elements"));
  MUSTER_RETURN_IF_ERROR(ResizeList(*list, length));
  return SetResult(context, Tensor::Variant(std::move(list)));
}

absl::Status PushBack(KernelContext& context, DType dtype) {
  Tensor handle = context.TakeInput(0);
  MUSTER_ASSIGN_OR_RETURN(TensorList * list, OwnList(handle, dtype));
  MUSTER_RETURN_IF_ERROR(ExpectFits(*list, context.input(1)));
  const int64_t length = std::ssize(list->items);
  if (list->capacity != -1 && length >= list->capacity) {
    return InvalidArgument("cannot push onto a list that may have ", list->capacity, " items");
  }
  MUSTER_RETURN_IF_ERROR(ResizeList(*list, length + 1));
  list->items.back() = context.TakeInput(1);
  context.SetOutput(0, std::move(handle));
  return absl::OkStatus();
}

absl::Status PopBack(KernelContext& context, DType dtype) {
  Tensor handle = context.TakeInput(0);
  MUSTER_ASSIGN_OR_RETURN(TensorList * list, OwnList(handle, dtype));
  if (list->items.empty()) return InvalidArgument("cannot pop from an empty list");
  Tensor item = std::move(list->items.back());
  list->items.pop_back();
  if (!item.valid()) {
    MUSTER_ASSIGN_OR_RETURN(item, UnsetItem(*list, context.input(1), {}));
  }
  context.SetOutput(0, std::move(handle));
  context.SetOutput(1, std::move(item));
  return absl::OkStatus();
}

absl::Status GetItem(KernelContext& context, DType dtype) {
  MUSTER_ASSIGN_OR_RETURN(const TensorList* list, ReadList(context.input(0), dtype));
  MUSTER_ASSIGN_OR_RETURN(const int64_t index, ReadInteger(context.input(1), "index"));
  MUSTER_RETURN_IF_ERROR(ExpectIndex(*list, index));
  const Tensor& item = list->items[index];
  if (!item.valid()) return SetResult(context, UnsetItem(*list, context.input(2), list->items));
  context.SetOutput(0, item);
  return absl::OkStatus();
}

absl::StatusOr<Kernel> LoadSetItem(NodeInfo& node) {
  const auto dtype = node.Get<DType>("element_dtype");
  const bool grows = node.Get("resize_if_index_out_of_bounds", false);
  return [dtype, grows](KernelContext& context) {
    MUSTER_ASSIGN_OR_RETURN(const int index, ReadScalar<int32_t>(context.input(1), "index"));
    Tensor handle = context.TakeInput(0);
    MUSTER_ASSIGN_OR_RETURN(TensorList * list, OwnList(handle, dtype));
    MUSTER_RETURN_IF_ERROR(ExpectFits(*list, context.input(2)));
    if (grows && index >= std::ssize(list->items)) {
      MUSTER_RETURN_IF_ERROR(ResizeList(*list, int64_t{index} + 1));
    }
    MUSTER_RETURN_IF_ERROR(ExpectIndex(*list, index));
    list->items[index] = context.TakeInput(2);
    context.SetOutput(0, std::move(handle));
    return absl::OkStatus();
  };
}

absl::Status Resize(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const int length, ReadScalar<int32_t>(context.input(1), "size"));
  Tensor handle = context.TakeInput(0);
  MUSTER_ASSIGN_OR_RETURN(TensorList * list, OwnList(handle));
  MUSTER_RETURN_IF_ERROR(ResizeList(*list, length));
  return SetResult(context, std::move(handle));
}

absl::Status Length(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const TensorList* list, ReadList(context.input(0)));
  return SetResult(context, Tensor::Scalar(static_cast<int32_t>(list->items.size())));
}

absl::StatusOr<Kernel> LoadElementShape(NodeInfo& node) {
  return [dtype = node.Get<DType>("shape_type")](KernelContext& context) {
    MUSTER_ASSIGN_OR_RETURN(const TensorList* list, ReadList(context.input(0)));
    if (!list->element_shape.has_rank()) {
      return SetResult(context, MakeIntegers(dtype, {}, {&PartialShape::kUnknown, 1}));
    }
    const Shape& sizes = list->element_shape.sizes();
    return SetResult(context, MakeIntegers(dtype, {sizes.rank()}, sizes));
  };
}

}  // namespace

void AddListOps(OpTable& ops) {
  AddListOp(ops, "EmptyTensorList", "element_shape, max_num_elements -> handle", Empty);
  AddListOp(ops, "TensorListReserve", "element_shape, num_elements -> handle", Reserve,
            {.expands = true});
  AddListOp(ops, "TensorListPushBack", "input_handle, tensor -> output_handle", PushBack);
  AddListOp(ops, "TensorListPopBack", "input_handle, element_shape -> output_handle, tensor",
            PopBack);
  AddListOp(ops, "TensorListGetItem", "input_handle, index, element_shape -> item", GetItem);
  ops.Add("TensorListSetItem", "input_handle, index, item -> output_handle", LoadSetItem);
  ops.Add("TensorListResize", "input_handle, size -> output_handle", Resize,
          {.shape_inputs = {1}, .expands = true});
  ops.Add("TensorListLength", "input_handle -> length", Length);
  ops.Add("TensorListElementShape", "input_handle -> element_shape", LoadElementShape);
}

}  // namespace muster::internal
