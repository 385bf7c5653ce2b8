#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "absl/status/statusor.h"
#include "muster/values/tensor.h"

namespace muster::internal {

struct TableType {
  DType key;
  DType value;
  Shape value_shape;
  bool is_mutable;  // If not, it is imported once, and cannot be read before that.
  friend bool operator==(const TableType&, const TableType&) = default;
};

// A lookup table, for one thread. Keys come in tensors of any shape, and values in tensors of that
// shape followed by the value shape.
class Table final : public Object {
 public:
  explicit Table(TableType type);

  const TableType& type() const { return type_; }
  int64_t size() const { return static_cast<int64_t>(rows_.size()); }

  // `fallback` is one value for all missing keys, or one for each key.
  absl::StatusOr<Tensor> Find(const Tensor& keys, const Tensor& fallback) const;

  absl::Status Insert(const Tensor& keys, const Tensor& values);
  absl::Status Remove(const Tensor& keys);

  // Replaces the entries. An immutable table takes the same ones again, and no others.
  absl::Status Import(const Tensor& keys, const Tensor& values);

  // The keys, as a vector, and their values.
  absl::StatusOr<std::pair<Tensor, Tensor>> Export() const;

 private:
  // Programs can see the order of exported entries, as when they break ties by it. With this hash
  // and this map, it is TensorFlow's.
  struct KeyHash {
    using is_transparent = void;
    size_t operator()(std::string_view bytes) const;
    DType dtype;
  };
  using Rows = std::unordered_map<std::string, int64_t, KeyHash, std::equal_to<>>;

  absl::Status ExpectReadable() const;
  absl::Status ExpectMutable() const;
  absl::Status ExpectEntries(const Tensor& keys, const Tensor& values) const;
  absl::Status ExpectHeld(const Tensor& keys, const Tensor& values) const;
  absl::Status Reserve(int64_t count);
  absl::Status Put(const Tensor& keys, const Tensor& values);
  Shape ValuesShape(const Tensor& keys) const;
  int64_t value_size() const { return *type_.value_shape.ElementCount(); }

  TableType type_;
  bool readable_;
  Rows rows_;      // From a key's bytes to its row below.
  Tensor keys_;    // With rows to spare; not valid() until the first entry.
  Tensor values_;  // Likewise.
};

}  // namespace muster::internal
