// Ops that take a tensor apart into a list's items, or join items into a tensor.

#include <algorithm>

#include "muster/kernels/support/arguments.h"
#include "muster/kernels/support/elements.h"
#include "muster/kernels/variants/tensor_list.h"
#include "muster/kernels/variants/variant_ops.h"

namespace muster::internal {
namespace {

// Room for the items, which is zero where one is not set.
absl::StatusOr<Tensor> AllocateFor(std::span<const Tensor> items, DType dtype, Shape shape) {
  const bool all_set = std::ranges::all_of(items, &Tensor::valid);
  return (all_set ? Tensor::Allocate : Tensor::Zeros)(dtype, std::move(shape));
}

absl::StatusOr<Tensor> StackItemsOf(const TensorList& list, std::span<const Tensor> items,
                                    const Tensor& element_shape) {
  if (list.dtype == DType::kVariant) return StackItems(list.dtype, {}, items);
  MUSTER_ASSIGN_OR_RETURN(PartialShape declared, DeclaredShape(list, element_shape));
  return StackItems(list.dtype, std::move(declared), items);
}

absl::StatusOr<Kernel> LoadStack(NodeInfo& node) {
  const auto dtype = node.Get<DType>("element_dtype");
  const int length = node.Get("num_elements", -1);
  return [dtype, length](KernelContext& context) {
    MUSTER_ASSIGN_OR_RETURN(const TensorList* list, ReadList(context.input(0), dtype));
    if (length != -1 && length != std::ssize(list->items)) {
      return InvalidArgument("expected a list of ", length, " items, got ", list->items.size());
    }
    return SetResult(context, StackItemsOf(*list, list->items, context.input(1)));
  };
}

absl::Status Gather(KernelContext& context, DType dtype) {
  MUSTER_ASSIGN_OR_RETURN(const TensorList* list, ReadList(context.input(0), dtype));
  MUSTER_ASSIGN_OR_RETURN(const Integers indices, ReadIntegers(context.input(1), "indices"));
  std::vector<Tensor> items;
  for (const int64_t index : indices) {
    MUSTER_RETURN_IF_ERROR(ExpectIndex(*list, index));
    items.push_back(list->items[index]);
  }
  return SetResult(context, StackItemsOf(*list, items, context.input(2)));
}

// The shape without its first axis, which it must have if it has a rank.
absl::StatusOr<PartialShape> RowShape(const PartialShape& shape) {
  if (!shape.has_rank()) return shape;
  if (shape.sizes().empty()) return InvalidArgument("the list's items must not be scalars");
  return PartialShape(shape.sizes().AxesFrom(1));
}

// The shape of a row of every item of a list, and the rows of an unset item if that is known.
struct Rows {
  PartialShape shape;
  int64_t count = PartialShape::kUnknown;
};

absl::StatusOr<Rows> CommonRows(const PartialShape& declared, std::span<const Tensor> items) {
  Rows rows;
  MUSTER_ASSIGN_OR_RETURN(rows.shape, RowShape(declared));
  if (declared.has_rank()) rows.count = declared.sizes()[0];
  // As in TensorFlow, a count comes from the other items only if the shape does too.
  const bool infers = !rows.shape.fully_known() && rows.count < 0;
  std::optional<PartialShape> leading;
  for (const Tensor& item : items) {
    if (!item.valid()) continue;
    MUSTER_ASSIGN_OR_RETURN(const PartialShape row, RowShape(item.shape()));
    if (!rows.shape.Accepts(row)) {
      return InvalidArgument("the rows of the items differ in shape: ", rows.shape, " and ", row);
    }
    rows.shape = row;
    const PartialShape own = {item.dim(0)};
    leading = leading ? leading->Generalize(own) : own;
  }
  if (infers && leading) rows.count = leading->sizes()[0];
  if (rows.shape.fully_known()) return rows;
  return InvalidArgument("no item of the list is set, and the shape of a row, ", rows.shape,
                         ", is not fully known");
}

absl::Status Concatenate(KernelContext& context, DType dtype) {
  MUSTER_ASSIGN_OR_RETURN(const TensorList* list, ReadList(context.input(0), dtype));
  MUSTER_ASSIGN_OR_RETURN(const PartialShape declared, ReadElementShape(context.input(1)));
  MUSTER_ASSIGN_OR_RETURN(const Integers given, ReadIntegers(context.input(2), "leading_dims"));
  return ConcatenateItems(dtype, declared, list->items, given, context);
}

absl::Status ExpectRowsOf(const Tensor& tensor, DType dtype, const PartialShape& row) {
  MUSTER_RETURN_IF_ERROR(ExpectDType(tensor, dtype, "the tensor"));
  MUSTER_RETURN_IF_ERROR(ExpectMinRank(tensor, 1, "the tensor"));
  if (row.Accepts(tensor.shape().AxesFrom(1))) return absl::OkStatus();
  return InvalidArgument("expected rows of shape ", row, ", but got ", tensor.TypeString());
}

absl::Status FromTensor(KernelContext& context, DType dtype) {
  const Tensor& tensor = context.input(0);
  MUSTER_ASSIGN_OR_RETURN(auto list, NewList(dtype, context.input(1)));
  if (dtype != DType::kVariant || tensor.object<VariantRows>() == nullptr) {
    MUSTER_RETURN_IF_ERROR(ExpectRowsOf(tensor, dtype, list->element_shape));
  }
  MUSTER_RETURN_IF_ERROR(ResizeList(*list, ShapeOf(tensor)[0]));
  for (int64_t i = 0; i < std::ssize(list->items); ++i) list->items[i] = RowOf(tensor, i);
  return SetResult(context, Tensor::Variant(std::move(list)));
}

absl::Status Split(KernelContext& context, DType dtype) {
  const Tensor& tensor = context.input(0);
  MUSTER_ASSIGN_OR_RETURN(auto list, NewList(dtype, context.input(1)));
  MUSTER_ASSIGN_OR_RETURN(const PartialShape row, RowShape(list->element_shape));
  MUSTER_RETURN_IF_ERROR(ExpectRowsOf(tensor, dtype, row));
  MUSTER_RETURN_IF_ERROR(SplitIntoItems(tensor, context.input(2), *list));
  return SetResult(context, Tensor::Variant(std::move(list)));
}

// Sets the items that `indices` names to the rows of `tensor`.
absl::Status ScatterRows(const Tensor& tensor, const Tensor& indices, bool grows,
                         TensorList& list) {
  MUSTER_RETURN_IF_ERROR(ExpectRowsOf(tensor, list.dtype, PartialShape::UnknownRank()));
  MUSTER_RETURN_IF_ERROR(ExpectDType(indices, DType::kInt32, "indices"));
  if (indices.shape() != Shape{tensor.dim(0)}) {
    return InvalidArgument("indices of shape ", indices.shape(), " cannot place ", tensor.dim(0),
                           " rows");
  }
  for (int64_t row = 0; row < tensor.dim(0); ++row) {
    const int64_t index = indices.data<int32_t>()[row];
    if (grows && index >= std::ssize(list.items))
      MUSTER_RETURN_IF_ERROR(ResizeList(list, index + 1));
    MUSTER_RETURN_IF_ERROR(ExpectIndex(list, index));
    list.items[index] = tensor.Row(row);
  }
  return absl::OkStatus();
}

absl::Status Scatter(KernelContext& context, DType dtype) {
  MUSTER_ASSIGN_OR_RETURN(auto list, NewList(dtype, context.input(2)));
  MUSTER_ASSIGN_OR_RETURN(const int length, ReadScalar<int32_t>(context.input(3), "num_elements"));
  if (length != -1) MUSTER_RETURN_IF_ERROR(ResizeList(*list, length));
  MUSTER_RETURN_IF_ERROR(ScatterRows(context.input(0), context.input(1), length == -1, *list));
  return SetResult(context, Tensor::Variant(std::move(list)));
}

absl::Status ScatterInto(KernelContext& context, DType dtype) {
  Tensor handle = context.TakeInput(0);
  MUSTER_ASSIGN_OR_RETURN(TensorList * list, OwnList(handle, dtype));
  MUSTER_RETURN_IF_ERROR(ScatterRows(context.input(1), context.input(2), /*grows=*/true, *list));
  return SetResult(context, std::move(handle));
}

}  // namespace

absl::StatusOr<Tensor> StackItems(DType dtype, PartialShape declared,
                                  std::span<const Tensor> items) {
  if (dtype == DType::kVariant) {
    return MakeVariantRows(std::ssize(items), [&](int64_t i) { return items[i]; });
  }
  MUSTER_ASSIGN_OR_RETURN(const Shape shape, CommonShape(std::move(declared), items));
  MUSTER_ASSIGN_OR_RETURN(Tensor out,
                          AllocateFor(items, dtype, shape.WithLeading(std::ssize(items))));
  for (int64_t i = 0; i < std::ssize(items); ++i) {
    if (items[i].valid()) CopyElements(items[i], 0, items[i].size(), out, i * items[i].size());
  }
  return out;
}

absl::Status ConcatenateItems(DType dtype, const PartialShape& declared,
                              std::span<const Tensor> items, std::span<const int64_t> given,
                              KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const Rows rows, CommonRows(declared, items));

  std::vector<int64_t> lengths(items.size(), rows.count);
  int64_t total = 0;
  for (size_t i = 0; i < items.size(); ++i) {
    if (items[i].valid()) {
      lengths[i] = items[i].dim(0);
    } else if (i < given.size()) {
      lengths[i] = given[i];
    }
    if (lengths[i] < 0 || __builtin_add_overflow(total, lengths[i], &total)) {
      return InvalidArgument("item ", i, " of the list has no usable number of rows");
    }
  }

  MUSTER_ASSIGN_OR_RETURN(Tensor out,
                          AllocateFor(items, dtype, rows.shape.sizes().WithLeading(total)));
  const int64_t row_size = total == 0 ? 0 : out.size() / total;
  int64_t row = 0;
  for (size_t i = 0; i < items.size(); row += lengths[i++]) {
    if (items[i].valid()) CopyElements(items[i], 0, items[i].size(), out, row * row_size);
  }
  context.SetOutput(0, std::move(out));
  context.SetOutput(1, Tensor::Vector<int64_t>(lengths));
  return absl::OkStatus();
}

absl::Status SplitIntoItems(const Tensor& tensor, const Tensor& counts, TensorList& list) {
  MUSTER_RETURN_IF_ERROR(ExpectRank(counts, 1, "lengths"));
  MUSTER_ASSIGN_OR_RETURN(const Integers lengths, ReadIntegers(counts, "lengths"));
  MUSTER_RETURN_IF_ERROR(ResizeList(list, std::ssize(lengths)));
  int64_t first = 0;
  size_t done = 0;
  for (; done < lengths.size() && lengths[done] >= 0 && lengths[done] <= tensor.dim(0) - first;
       first += lengths[done++]) {
    list.items[done] = tensor.Rows(first, lengths[done]);
  }
  if (done < lengths.size() || first < tensor.dim(0)) {
    return InvalidArgument("cannot split ", tensor.dim(0), " rows into ", counts);
  }
  return absl::OkStatus();
}

void AddListTensorOps(OpTable& ops) {
  ops.Add("TensorListStack", "input_handle, element_shape -> tensor", LoadStack,
          {.shape_from_data = true});
  AddListOp(ops, "TensorListGather", "input_handle, indices, element_shape -> values", Gather);
  AddListOp(ops, "TensorListConcatV2",
            "input_handle, element_shape, leading_dims -> tensor, lengths", Concatenate);
  AddListOp(ops, "TensorListFromTensor", "tensor, element_shape -> output_handle", FromTensor);
  AddListOp(ops, "TensorListSplit", "tensor, element_shape, lengths -> output_handle", Split);
  AddListOp(ops, "TensorListScatterV2",
            "tensor, indices, element_shape, num_elements -> output_handle", Scatter);
  AddListOp(ops, "TensorListScatterIntoExistingList",
            "input_handle, tensor, indices -> output_handle", ScatterInto);
}

}  // namespace muster::internal
