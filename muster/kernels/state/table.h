#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "absl/status/statusor.h"
#include "muster/kernels/support/handles.h"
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
class LookupTable : public NamedObject {
 public:
  virtual const TableType& type() const = 0;
  virtual int64_t size() const = 0;

  // `fallback` is one value for all missing keys, or one for each key.
  virtual absl::StatusOr<Tensor> Find(const Tensor& keys, const Tensor& fallback) const = 0;
  virtual absl::Status Insert(const Tensor& keys, const Tensor& values) = 0;
  virtual absl::Status Remove(const Tensor& keys) = 0;

  // Replaces the entries. An immutable table takes the same ones again, and no others.
  virtual absl::Status Import(const Tensor& keys, const Tensor& values) = 0;

  // The keys, one a row, and their values.
  virtual absl::StatusOr<std::pair<Tensor, Tensor>> Export() const = 0;
};

// The bytes of a number, or the characters of a string.
std::string_view ElementBytes(const Tensor& tensor, int64_t index);

// TensorFlow's hash of a key with these bytes.
size_t HashKey(DType dtype, std::string_view bytes);

// A table whose keys are scalars.
class Table final : public LookupTable {
 public:
  explicit Table(TableType type);

  const TableType& type() const override { return type_; }
  int64_t size() const override { return static_cast<int64_t>(rows_.size()); }
  absl::StatusOr<Tensor> Find(const Tensor& keys, const Tensor& fallback) const override;
  absl::Status Insert(const Tensor& keys, const Tensor& values) override;
  absl::Status Remove(const Tensor& keys) override;
  absl::Status Import(const Tensor& keys, const Tensor& values) override;
  absl::StatusOr<std::pair<Tensor, Tensor>> Export() const override;

 private:
  // Programs can see the order of exported entries, as when they break ties by it. With this hash
  // and this map, it is TensorFlow's.
  struct KeyHash {
    using is_transparent = void;
    size_t operator()(std::string_view bytes) const { return HashKey(dtype, bytes); }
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
