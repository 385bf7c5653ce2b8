#include "muster/kernels/support/variants.h"

#include <memory>
#include <utility>

#include "muster/base/status.h"
#include "muster/base/support/ownership.h"
#include "muster/kernels/support/arguments.h"
#include "muster/kernels/variants/composites.h"

namespace muster::internal {
namespace {

constexpr int kMaxVariantNesting = 16;

// The tensors inside a list, an optional or an axis of variants.
absl::StatusOr<std::vector<Tensor>*> Parts(const Tensor& variant, int depth) {
  if (depth > kMaxVariantNesting) {
    return InvalidArgument("lists and optionals nest more than ", kMaxVariantNesting, " deep");
  }
  if (auto* list = variant.object<TensorList>()) return &list->items;
  if (auto* optional = variant.object<OptionalValue>()) return &optional->components;
  if (auto* axis = variant.object<VariantRows>()) return &axis->rows;
  return InvalidArgument("expected a tensor list or an optional, but got ", variant.TypeString());
}

// The tensor must be one that has Parts.
Tensor CopyOf(const Tensor& variant) {
  if (const auto* list = variant.object<TensorList>()) {
    return Tensor::Variant(std::make_shared<TensorList>(*list));
  }
  if (const auto* axis = variant.object<VariantRows>()) {
    return Tensor::Variant(std::make_shared<VariantRows>(*axis));
  }
  return Tensor::Variant(std::make_shared<OptionalValue>(*variant.object<OptionalValue>()));
}

// Checks that two variants match, and gives `a` what `b` knows of the shape of their items.
absl::Status Reconcile(Tensor& a, const Tensor& b) {
  auto* const list = a.object<TensorList>();
  const auto* const other = b.object<TensorList>();
  const auto* const optional = a.object<OptionalValue>();
  if (a.object<VariantRows>() != nullptr && b.object<VariantRows>() != nullptr) return {};
  if (optional != nullptr && b.object<OptionalValue>() != nullptr) {
    if (optional->has_value == b.object<OptionalValue>()->has_value) return {};
    return InvalidArgument("cannot add an optional that has a value to one that has none");
  }
  if (list == nullptr || other == nullptr)
    return InvalidArgument("cannot add variants of different kinds");
  std::optional<PartialShape> shape = list->element_shape.Merge(other->element_shape);
  if (list->dtype != other->dtype || !shape) {
    return InvalidArgument("cannot add lists of ", list->dtype, list->element_shape, " and of ",
                           other->dtype, other->element_shape);
  }
  list->element_shape = *std::move(shape);
  return absl::OkStatus();
}

absl::StatusOr<Tensor> Add(Tensor a, const Tensor& b, AddNumbers add, int depth) {
  if (!a.valid() || !b.valid()) return a.valid() ? a : b;
  MUSTER_RETURN_IF_ERROR(ExpectSameDType(a, b));
  MUSTER_RETURN_IF_ERROR(ExpectSameShape(a, b));
  if (a.dtype() != DType::kVariant) return add(std::move(a), b);
  if (const auto* packed = a.object<Packed<Ragged>>()) {
    const auto* const other = b.object<Packed<Ragged>>();
    if (other == nullptr || other->value.splits != packed->value.splits) {
      return InvalidArgument("a ragged tensor can be added only to one with the same rows");
    }
    Ragged sum = packed->value;
    MUSTER_ASSIGN_OR_RETURN(sum.values, Add(sum.values, other->value.values, add, depth + 1));
    return Pack(std::move(sum));
  }

  MUSTER_RETURN_IF_ERROR(Parts(a, depth).status());
  if (!a.unique()) a = CopyOf(a);
  MUSTER_ASSIGN_OR_RETURN(std::vector<Tensor> * sums, Parts(a, depth));
  MUSTER_ASSIGN_OR_RETURN(const std::vector<Tensor>* terms, Parts(b, depth));
  MUSTER_RETURN_IF_ERROR(Reconcile(a, b));
  if (sums->size() != terms->size()) {
    return InvalidArgument("cannot add variants of ", sums->size(), " and ", terms->size(),
                           " items");
  }
  for (size_t i = 0; i < sums->size(); ++i) {
    MUSTER_ASSIGN_OR_RETURN((*sums)[i], Add(std::move((*sums)[i]), (*terms)[i], add, depth + 1));
  }
  return a;
}

absl::StatusOr<Tensor> ZerosLike(const Tensor& tensor, int depth) {
  if (!tensor.valid()) return tensor;
  if (tensor.dtype() != DType::kVariant) return Tensor::Zeros(tensor.dtype(), tensor.shape());
  if (const auto* packed = tensor.object<Packed<Ragged>>()) {
    Ragged zeros = packed->value;
    MUSTER_ASSIGN_OR_RETURN(zeros.values,
                            Tensor::Zeros(zeros.values.dtype(), zeros.values.shape()));
    return Pack(std::move(zeros));
  }
  MUSTER_RETURN_IF_ERROR(Parts(tensor, depth).status());
  Tensor zeros = CopyOf(tensor);
  MUSTER_ASSIGN_OR_RETURN(std::vector<Tensor> * parts, Parts(zeros, depth));
  for (Tensor& part : *parts) {
    MUSTER_ASSIGN_OR_RETURN(part, ZerosLike(part, depth + 1));
  }
  return zeros;
}

}  // namespace

void ReleaseObjects(std::vector<Tensor>& tensors) {
  for (Tensor& tensor : tensors) {
    if (ElementSize(tensor.dtype()) != 0) continue;
    std::shared_ptr<Object> object = tensor.shared_object<Object>();
    tensor = Tensor();
    ReleaseIteratively(std::move(object));
  }
  tensors.clear();
}

Tensor MakeOptional(std::optional<std::vector<Tensor>> components) {
  auto optional = std::make_shared<OptionalValue>();
  optional->has_value = components.has_value();
  if (components) optional->components = *std::move(components);
  return Tensor::Variant(std::move(optional));
}

absl::StatusOr<Tensor> MakeVariantRows(int64_t count,
                                       absl::FunctionRef<absl::StatusOr<Tensor>(int64_t)> row) {
  if (count > TensorList::kMaxLength) {
    return ResourceExhausted(count, " variants are above the limit of ", TensorList::kMaxLength);
  }
  auto axis = std::make_shared<VariantRows>();
  axis->rows.resize(count);
  for (int64_t i = 0; i < count; ++i) {
    MUSTER_ASSIGN_OR_RETURN(axis->rows[i], row(i));
    MUSTER_RETURN_IF_ERROR(ExpectDType(axis->rows[i], DType::kVariant, "each row"));
  }
  return Tensor::Variant(std::move(axis));
}

Shape ShapeOf(const Tensor& tensor) {
  if (tensor.dtype() != DType::kVariant) return tensor.shape();
  Shape shape;
  const auto* axis = tensor.object<VariantRows>();
  while (axis != nullptr && shape.rank() < Tensor::kMaxRank) {
    shape.push_back(std::ssize(axis->rows));
    axis = axis->rows.empty() ? nullptr : axis->rows[0].object<VariantRows>();
  }
  return shape;
}

Tensor RowOf(const Tensor& tensor, int64_t index) {
  if (tensor.dtype() != DType::kVariant) return tensor.Row(index);
  return tensor.object<VariantRows>()->rows[index];
}

absl::StatusOr<Tensor> AddVariants(Tensor a, const Tensor& b, AddNumbers add) {
  return Add(std::move(a), b, add, 0);
}

absl::StatusOr<Tensor> ZerosLikeVariant(const Tensor& variant) { return ZerosLike(variant, 0); }

}  // namespace muster::internal
