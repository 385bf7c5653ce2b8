#include "muster/kernels/state/table.h"

#include <algorithm>
#include <cstring>

#include "muster/kernels/array/sizes.h"
#include "muster/kernels/support/arguments.h"
#include "muster/kernels/support/elements.h"
#include "muster/kernels/text/string_hash.h"

namespace muster::internal {
namespace {

// A new tensor of `rows` rows of this shape, which starts with `count` elements of `source`.
absl::StatusOr<Tensor> WithRows(int64_t rows, DType dtype, const Shape& row, const Tensor& source,
                                int64_t count) {
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(dtype, row.WithLeading(rows)));
  if (count > 0) CopyElements(source, 0, count, out, 0);
  return out;
}

template <typename T>
T FromBytes(std::string_view bytes) {
  T value;
  std::memcpy(&value, bytes.data(), sizeof(T));
  return value;
}

}  // namespace

std::string_view ElementBytes(const Tensor& tensor, int64_t index) {
  if (tensor.dtype() == DType::kString) return tensor.data<std::string>()[index];
  const size_t size = ElementSize(tensor.dtype());
  return {reinterpret_cast<const char*>(tensor.bytes()) + index * size, size};
}

size_t HashKey(DType dtype, std::string_view bytes) {
  if (dtype == DType::kInt32) return FromBytes<int32_t>(bytes);
  if (dtype == DType::kInt64) return FromBytes<int64_t>(bytes);
  return MurmurHash(bytes);
}

Table::Table(TableType type)
    : type_(std::move(type)), readable_(type_.is_mutable), rows_(0, KeyHash{type_.key}) {}

absl::StatusOr<Tensor> Table::Find(const Tensor& keys, const Tensor& fallback) const {
  MUSTER_RETURN_IF_ERROR(ExpectReadable());
  const bool one_fallback = fallback.shape() == type_.value_shape;
  MUSTER_RETURN_IF_ERROR(ExpectDType(keys, type_.key, "the keys"));
  MUSTER_RETURN_IF_ERROR(one_fallback ? ExpectDType(fallback, type_.value, "the default")
                                      : ExpectEntries(keys, fallback));
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(type_.value, ValuesShape(keys)));
  const int64_t width = value_size();
  for (int64_t i = 0; i < keys.size(); ++i) {
    if (const auto found = rows_.find(ElementBytes(keys, i)); found != rows_.end()) {
      CopyElements(values_, found->second * width, width, out, i * width);
    } else {
      CopyElements(fallback, one_fallback ? 0 : i * width, width, out, i * width);
    }
  }
  return out;
}

absl::Status Table::Insert(const Tensor& keys, const Tensor& values) {
  MUSTER_RETURN_IF_ERROR(ExpectMutable());
  MUSTER_RETURN_IF_ERROR(ExpectEntries(keys, values));
  return Put(keys, values);
}

absl::Status Table::Remove(const Tensor& keys) {
  MUSTER_RETURN_IF_ERROR(ExpectMutable());
  MUSTER_RETURN_IF_ERROR(ExpectDType(keys, type_.key, "the keys"));
  const int64_t width = value_size();
  for (int64_t i = 0; i < keys.size(); ++i) {
    const auto found = rows_.find(ElementBytes(keys, i));
    if (found == rows_.end()) continue;
    const int64_t gap = found->second;
    rows_.erase(found);
    const int64_t last = size();
    if (gap == last) continue;
    CopyElements(keys_, last, 1, keys_, gap);
    CopyElements(values_, last * width, width, values_, gap * width);
    rows_.find(ElementBytes(keys_, gap))->second = gap;
  }
  return absl::OkStatus();
}

absl::Status Table::Import(const Tensor& keys, const Tensor& values) {
  MUSTER_RETURN_IF_ERROR(ExpectEntries(keys, values));
  if (type_.is_mutable || !readable_) {
    rows_.clear();
    MUSTER_RETURN_IF_ERROR(Put(keys, values));
  }
  if (!type_.is_mutable) MUSTER_RETURN_IF_ERROR(ExpectHeld(keys, values));
  readable_ = true;
  return absl::OkStatus();
}

absl::StatusOr<std::pair<Tensor, Tensor>> Table::Export() const {
  MUSTER_RETURN_IF_ERROR(ExpectReadable());
  MUSTER_ASSIGN_OR_RETURN(Tensor keys, Tensor::Allocate(type_.key, {size()}));
  MUSTER_ASSIGN_OR_RETURN(Tensor values, Tensor::Allocate(type_.value, ValuesShape(keys)));
  const int64_t width = value_size();
  int64_t next = 0;
  for (const auto& [key, row] : rows_) {
    CopyElements(keys_, row, 1, keys, next);
    CopyElements(values_, row * width, width, values, next++ * width);
  }
  return std::pair(std::move(keys), std::move(values));
}

absl::Status Table::ExpectReadable() const {
  return readable_ ? absl::OkStatus() : FailedPrecondition("the table is not initialised");
}

absl::Status Table::ExpectMutable() const {
  return type_.is_mutable ? absl::OkStatus() : InvalidArgument("the table is not mutable");
}

absl::Status Table::ExpectEntries(const Tensor& keys, const Tensor& values) const {
  MUSTER_RETURN_IF_ERROR(ExpectDType(keys, type_.key, "the keys"));
  MUSTER_RETURN_IF_ERROR(ExpectDType(values, type_.value, "the values"));
  if (values.shape() == ValuesShape(keys)) return absl::OkStatus();
  return InvalidArgument("the values must have shape ", ValuesShape(keys), ", but have shape ",
                         values.shape());
}

// For an immutable table, whose values are scalars.
absl::Status Table::ExpectHeld(const Tensor& keys, const Tensor& values) const {
  for (int64_t i = 0; i < keys.size(); ++i) {
    const auto found = rows_.find(ElementBytes(keys, i));
    if (found == rows_.end() || ElementBytes(values_, found->second) != ElementBytes(values, i)) {
      return FailedPrecondition("the table cannot change, and entry ", i, " contradicts it");
    }
  }
  return absl::OkStatus();
}

absl::Status Table::Reserve(int64_t count) {
  if (count <= keys_.size()) return absl::OkStatus();
  const int64_t rows = std::max(count, 2 * keys_.size());
  MUSTER_ASSIGN_OR_RETURN(
      values_, WithRows(rows, type_.value, type_.value_shape, values_, size() * value_size()));
  MUSTER_ASSIGN_OR_RETURN(keys_, WithRows(rows, type_.key, {}, keys_, size()));
  return absl::OkStatus();
}

absl::Status Table::Put(const Tensor& keys, const Tensor& values) {
  MUSTER_RETURN_IF_ERROR(Reserve(size() + keys.size()));
  const int64_t width = value_size();
  for (int64_t i = 0; i < keys.size(); ++i) {
    const auto [entry, added] = rows_.try_emplace(std::string(ElementBytes(keys, i)), size());
    if (added) CopyElements(keys, i, 1, keys_, entry->second);
    CopyElements(values, i * width, width, values_, entry->second * width);
  }
  return absl::OkStatus();
}

Shape Table::ValuesShape(const Tensor& keys) const {
  return JoinShapes({keys.shape(), type_.value_shape});
}

}  // namespace muster::internal
