// Dense arrays, in row-major order.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "muster/base/digest.h"
#include "muster/types/dtype.h"
#include "muster/types/shape.h"

namespace muster {

// What a resource or variant tensor refers to, such as a variable, a list or a dataset.
class Object {
 public:
  virtual ~Object() = default;
};

// Copies share their elements, and may be read on any threads. Only a sole owner may write: see
// unique(). A tensor of at most 16 bytes holds its elements inline, so pointers to the elements of
// any tensor last only until it is moved or destroyed.
class Tensor {
 public:
  static constexpr int64_t kMaxBytes = int64_t{1} << 36;
  static constexpr int kMaxRank = 254;

  // No tensor at all: valid() is false. A tensor that was moved from is like this too.
  Tensor() = default;

  // A tensor of a value dtype. Numbers are left unset, and strings are empty. Fails with
  // INVALID_ARGUMENT for a negative size, and with RESOURCE_EXHAUSTED for one that is too large.
  static absl::StatusOr<Tensor> Allocate(DType dtype, Shape shape);
  static absl::StatusOr<Tensor> Zeros(DType dtype, Shape shape);

  // As Allocate, with the dtype and shape of `other`.
  static Tensor Like(const Tensor& other);

  template <TensorElement T>
  static Tensor Scalar(T value) {
    Tensor out(kDTypeOf<T>, {}, 1);
    *out.mutable_data<T>() = std::move(value);
    return out;
  }

  // A tensor of rank 1, with a copy of `values`.
  template <TensorElement T>
  static Tensor Vector(std::span<const T> values) {
    const auto count = static_cast<int64_t>(values.size());
    Tensor out(kDTypeOf<T>, {count}, count);
    std::copy(values.begin(), values.end(), out.mutable_data<T>());
    return out;
  }
  template <TensorElement T>
  static Tensor Vector(std::initializer_list<T> values) {
    return Vector(std::span<const T>(values.begin(), values.size()));
  }

  // A tensor of numbers or bools that reads `bytes` in place, and keeps `owner` alive for that. It
  // copies them if they are few or misaligned. Fails as Allocate does, or if their count is wrong.
  static absl::StatusOr<Tensor> Borrow(DType dtype, Shape shape, std::span<const std::byte> bytes,
                                       std::shared_ptr<const void> owner);

  // Scalars that refer to an object. A resource is shared state, changed through any copy. A
  // variant is a value, and may be changed only through a tensor that is unique().
  static Tensor Resource(std::shared_ptr<Object> object);
  static Tensor Variant(std::shared_ptr<Object> object);

  Tensor(const Tensor& other);
  Tensor(Tensor&& other) noexcept;
  Tensor& operator=(const Tensor& other);
  Tensor& operator=(Tensor&& other) noexcept;
  ~Tensor();

  bool valid() const { return dtype_ != DType::kInvalid; }
  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int rank() const { return shape_.rank(); }
  int64_t dim(int axis) const { return shape_[axis]; }
  int64_t size() const { return size_; }  // The number of elements.
  size_t byte_size() const { return size_ * ElementSize(dtype_); }

  // The elements. A T that does not match the dtype stops the program with a message.
  template <TensorElement T>
  const T* data() const {
    if (dtype_ != kDTypeOf<T>) [[unlikely]]
      StopOnWrongDType(kDTypeOf<T>);
    return reinterpret_cast<const T*>(bytes());
  }
  template <TensorElement T>
  std::span<const T> values() const {
    return {data<T>(), static_cast<size_t>(size_)};
  }
  template <TensorElement T>
  const T& scalar() const {
    return *data<T>();
  }
  const std::byte* bytes() const {
    return storage_ ? static_cast<const std::byte*>(storage_.get()) : inline_.data();
  }

  // Whether nothing else can see the elements, so that they may be written.
  bool unique() const;

  // The elements, for writing. The tensor must be unique(), as a new one is.
  template <TensorElement T>
  T* mutable_data() {
    return const_cast<T*>(data<T>());
  }
  template <TensorElement T>
  std::span<T> mutable_values() {
    return {mutable_data<T>(), static_cast<size_t>(size_)};
  }
  std::byte* mutable_bytes() { return const_cast<std::byte*>(bytes()); }

  // Copies the elements unless the tensor is already unique(). Not for resources or variants.
  void MakeUnique();

  // The object of a resource or variant, if it is a T; otherwise null.
  template <typename T>
  T* object() const {
    return dynamic_cast<T*>(untyped_object());
  }
  template <typename T>
  std::shared_ptr<T> shared_object() const {
    T* const typed = object<T>();
    return typed != nullptr ? std::shared_ptr<T>(storage_, typed) : nullptr;
  }

  // The same elements under another shape. Fails with INVALID_ARGUMENT unless their count agrees.
  absl::StatusOr<Tensor> Reshaped(Shape shape) const&;
  absl::StatusOr<Tensor> Reshaped(Shape shape) &&;

  // Parts along the first axis, which share these elements. Row drops the axis. A range that does
  // not lie within it stops the program with a message.
  Tensor Rows(int64_t first, int64_t count) const;
  Tensor Row(int64_t index) const;

  // The memory that the elements take, with the characters of strings.
  size_t MemorySize() const;

  // A hash of the dtype, the shape and the elements. It reads them all.
  Digest ComputeDigest(HashFunction function = HashFunction::kXxh3) const;

  // As in "10", "[[1,2],[3,4]]" or "'text'". Elements after the first `limit` are left out.
  std::string ToString(int64_t limit = 100) const;

  // The dtype and shape, as in "float32[2,3]".
  std::string TypeString() const;

  // The same dtype, shape and bits; so a NaN equals itself, and -0 differs from 0.
  friend bool operator==(const Tensor& a, const Tensor& b);

 private:
  Tensor(DType dtype, Shape shape, int64_t size);
  static Tensor OfObject(DType dtype, std::shared_ptr<Object> object);
  Tensor View(Shape shape, int64_t first_element, int64_t size) const;
  Object* untyped_object() const;
  [[noreturn, gnu::cold]] void StopOnWrongDType(DType wanted) const;

  Shape shape_;
  int64_t size_ = 0;
  std::shared_ptr<void> storage_;  // Points at the first element. Null if they are inline.
  alignas(8) std::array<std::byte, 16> inline_{};
  DType dtype_ = DType::kInvalid;
  bool borrowed_ = false;
};

}  // namespace muster
