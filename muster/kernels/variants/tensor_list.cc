#include "muster/kernels/variants/tensor_list.h"

#include <algorithm>

#include "muster/kernels/support/arguments.h"

namespace muster::internal {

absl::StatusOr<TensorList*> ReadList(const Tensor& tensor, DType dtype) {
  auto* const list = tensor.object<TensorList>();
  if (list == nullptr) return InvalidArgument("expected a tensor list, got ", tensor.TypeString());
  if (dtype != DType::kInvalid && dtype != list->dtype) {
    return InvalidArgument("expected a list of ", dtype, ", but got one of ", list->dtype);
  }
  return list;
}

absl::StatusOr<TensorList*> OwnList(Tensor& tensor, DType dtype) {
  MUSTER_ASSIGN_OR_RETURN(TensorList * list, ReadList(tensor, dtype));
  if (tensor.unique()) return list;
  const auto copy = std::make_shared<TensorList>(*list);
  tensor = Tensor::Variant(copy);
  return copy.get();
}

absl::StatusOr<PartialShape> ReadElementShape(const Tensor& tensor) {
  MUSTER_ASSIGN_OR_RETURN(const Integers sizes, ReadIntegers(tensor, "element_shape"));
  if (tensor.rank() == 0 && sizes[0] == -1) return PartialShape::UnknownRank();
  if (tensor.rank() != 1 || sizes.size() > Tensor::kMaxRank ||
      std::ranges::any_of(sizes, [](int64_t size) { return size < -1; })) {
    return InvalidArgument("element_shape must be -1 or a vector of sizes, but is ", tensor);
  }
  return PartialShape(Shape(sizes));
}

absl::StatusOr<std::shared_ptr<TensorList>> NewList(DType dtype, const Tensor& element_shape) {
  auto list = std::make_shared<TensorList>();
  list->dtype = dtype;
  MUSTER_ASSIGN_OR_RETURN(list->element_shape, ReadElementShape(element_shape));
  return list;
}

absl::Status ResizeList(TensorList& list, int64_t length) {
  if (length < 0) return InvalidArgument("a list cannot have ", length, " items");
  if (length > TensorList::kMaxLength) {
    return ResourceExhausted("a list of ", length, " items is above the limit of ",
                             TensorList::kMaxLength);
  }
  list.items.resize(length);
  return absl::OkStatus();
}

absl::Status ExpectIndex(const TensorList& list, int64_t index) {
  if (index >= 0 && index < std::ssize(list.items)) return absl::OkStatus();
  return InvalidArgument("there is no item ", index, " in a list of ", list.items.size());
}

absl::StatusOr<PartialShape> DeclaredShape(const TensorList& list, const Tensor& element_shape) {
  MUSTER_ASSIGN_OR_RETURN(const PartialShape given, ReadElementShape(element_shape));
  if (std::optional<PartialShape> both = given.Merge(list.element_shape)) return *std::move(both);
  return InvalidArgument("expected items of shape ", given, ", but the list's are ",
                         list.element_shape);
}

absl::StatusOr<Shape> CommonShape(PartialShape declared, std::span<const Tensor> items) {
  for (const Tensor& item : items) {
    if (!item.valid()) continue;
    if (!declared.Accepts(item.shape())) {
      return InvalidArgument("the list's items differ in shape: ", declared, " and ", item.shape());
    }
    if (!declared.fully_known()) declared = item.shape();
  }
  if (declared.fully_known()) return declared.sizes();
  return InvalidArgument("no item of the list is set, and its element shape ", declared,
                         " is not fully known");
}

void AddListOp(OpTable& ops, std::string name, std::string_view signature, ListKernel kernel,
               const OpTraits& traits) {
  ops.Add(
      std::move(name), signature,
      [kernel](NodeInfo& node) -> absl::StatusOr<Kernel> {
        return [kernel, dtype = node.Get<DType>("element_dtype")](KernelContext& context) {
          return kernel(context, dtype);
        };
      },
      traits);
}

}  // namespace muster::internal
