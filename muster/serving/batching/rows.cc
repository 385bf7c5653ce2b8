#include "muster/serving/batching/rows.h"

#include <algorithm>
#include <utility>

#include "absl/functional/function_ref.h"
#include "muster/base/status.h"
#include "muster/kernels/support/cast.h"
#include "muster/kernels/support/elements.h"
#include "muster/serving/internal/position.h"

namespace muster::serving::internal {
namespace {

Type MapShapes(const Type& type, absl::FunctionRef<Shape(const Shape&)> change) {
  if (type.is_tensor() && type.shape().has_rank()) {
    return Type::Tensor(type.dtype(), change(type.shape().sizes()));
  }
  if (!type.is_tuple()) return type;
  std::vector<Type> elements;
  for (const Type& element : type.elements()) elements.push_back(MapShapes(element, change));
  return Type::Tuple(std::move(elements), type.names());
}

Value MapTensors(const Value& value, absl::FunctionRef<Tensor(const Tensor&)> change) {
  if (value.is_tensor()) return change(value.tensor());
  std::vector<Value> elements;
  elements.reserve(value.elements().size());
  for (const Value& element : value.elements()) elements.push_back(MapTensors(element, change));
  return Value::Tuple(std::move(elements), value.names());
}

absl::StatusOr<Tensor> Flip(const Tensor& tensor) {
  if (tensor.dtype() == DType::kString) {
    Tensor flipped = Tensor::Like(tensor);
    std::ranges::transform(tensor.values<std::string>(), flipped.mutable_data<std::string>(),
                           [](const std::string& text) { return text.empty() ? "1" : ""; });
    return flipped;
  }
  MUSTER_ASSIGN_OR_RETURN(Tensor flags, ::muster::internal::Cast(tensor, DType::kBool));
  flags.MakeUnique();
  for (bool& flag : flags.mutable_values<bool>()) flag = !flag;
  return ::muster::internal::Cast(std::move(flags), tensor.dtype());
}

absl::Status CheckRowsAt(const Value& part, int64_t rows, const Position& position) {
  if (part.is_tuple()) {
    for (size_t i = 0; i < part.elements().size(); ++i) {
      MUSTER_RETURN_IF_ERROR(CheckRowsAt(part[i], rows, position.Element(i)));
    }
    return absl::OkStatus();
  }
  if (!part.is_tensor()) return InvalidArgument(position, " of a batch must be a tensor");
  const Tensor& tensor = part.tensor();
  if (tensor.rank() > 0 && tensor.dim(0) == rows) return absl::OkStatus();
  return InvalidArgument(
      position, " must have the batch's leading size, ", rows, ", but has ",
      tensor.rank() == 0 ? "rank 0" : Concat(tensor.dim(0), ", in the shape ", tensor.shape()));
}

}  // namespace

Type RowType(const Type& batch) {
  return MapShapes(batch, [](const Shape& all) { return all.AxesFrom(std::min(all.rank(), 1)); });
}

Type StackedType(const Type& row) {
  return MapShapes(row, [](const Shape& one) { return one.WithLeading(PartialShape::kUnknown); });
}

Type WithAnyRows(const Type& batch) { return StackedType(RowType(batch)); }

Type WithKnownSizes(const Type& batch, int64_t rows, int64_t other) {
  return MapShapes(RowType(batch), [&](Shape one) {
    std::ranges::replace(one, PartialShape::kUnknown, other);
    return one.WithLeading(rows);
  });
}

int64_t CountRows(std::span<const Share> shares) {
  int64_t rows = 0;
  for (const Share& share : shares) rows += share.rows;
  return rows;
}

absl::StatusOr<Value> JoinRows(std::span<const Value* const> parts, std::span<const Share> shares) {
  const Value& first = *parts[0];
  if (first.is_tensor()) {
    const Shape row = first.tensor().shape().AxesFrom(shares[0].is_slice ? 1 : 0);
    MUSTER_ASSIGN_OR_RETURN(Tensor joined, Tensor::Allocate(first.tensor().dtype(),
                                                            row.WithLeading(CountRows(shares))));
    int64_t filled = 0;
    for (const Value* const part : parts) {
      ::muster::internal::CopyElements(part->tensor(), 0, part->tensor().size(), joined, filled);
      filled += part->tensor().size();
    }
    return Value(std::move(joined));
  }
  std::vector<Value> elements;
  std::vector<const Value*> column(parts.size());
  for (size_t element = 0; element < first.elements().size(); ++element) {
    for (size_t i = 0; i < parts.size(); ++i) column[i] = &(*parts[i])[element];
    MUSTER_ASSIGN_OR_RETURN(elements.emplace_back(), JoinRows(column, shares));
  }
  return Value::Tuple(std::move(elements), first.names());
}

absl::StatusOr<Value> JoinResults(std::span<const Value> parts) {
  if (parts.size() == 1 || FirstTensor(parts[0]) == nullptr) return parts[0];
  MUSTER_ASSIGN_OR_RETURN(const Type first, parts[0].GetType());
  std::vector<const Value*> slices;
  std::vector<Share> shares;
  for (const Value& part : parts) {
    MUSTER_ASSIGN_OR_RETURN(const Type type, part.GetType());
    if (RowType(type) != RowType(first)) {
      return InvalidArgument("the call's rows ran in different batches, whose results ", first,
                             " and ", type, " cannot be joined");
    }
    slices.push_back(&part);
    shares.push_back({.rows = FirstTensor(part)->dim(0), .is_slice = true});
  }
  return JoinRows(slices, shares);
}

const Tensor* FirstTensor(const Value& value) {
  if (!value.is_tuple()) return value.is_tensor() ? &value.tensor() : nullptr;
  for (const Value& element : value.elements()) {
    if (const Tensor* const tensor = FirstTensor(element)) return tensor;
  }
  return nullptr;
}

absl::Status CheckRows(const Value& result, int64_t rows) {
  return CheckRowsAt(result, rows, Position("result"));
}

Value RowOf(const Value& batch, int64_t index) {
  return MapTensors(batch, [&](const Tensor& tensor) { return tensor.Row(index); });
}

Value RowsOf(const Value& batch, int64_t first, int64_t count) {
  return MapTensors(batch, [&](const Tensor& tensor) { return tensor.Rows(first, count); });
}

absl::StatusOr<Value> Unlike(const Value& row) {
  absl::Status status;
  Value other = MapTensors(row, [&](const Tensor& tensor) {
    absl::StatusOr<Tensor> flipped = Flip(tensor);
    status.Update(flipped.status());
    return std::move(flipped).value_or(tensor);
  });
  MUSTER_RETURN_IF_ERROR(status);
  return other;
}

void AppendShapes(const Value& value, int first_axis, std::vector<int64_t>& shapes) {
  if (value.is_tensor()) {
    const Shape& sizes = value.tensor().shape();
    shapes.insert(shapes.end(), sizes.begin() + first_axis, sizes.end());
    return;
  }
  for (const Value& element : value.elements()) AppendShapes(element, first_axis, shapes);
}

}  // namespace muster::serving::internal
