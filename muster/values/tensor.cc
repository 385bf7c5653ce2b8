#include "muster/values/tensor.h"

#include <cstring>
#include <new>

#include "muster/base/limits.h"
#include "muster/base/status.h"
#include "muster/base/support/ownership.h"
#include "muster/values/support/buffer_pool.h"
#include "muster/values/support/own_count.h"

namespace muster {
namespace {

bool RefersToObject(DType dtype) { return dtype == DType::kResource || dtype == DType::kVariant; }

std::string BytesText(int64_t bytes) {
  return bytes % (1 << 30) == 0 ? Concat(bytes >> 30, " GiB") : Concat(bytes, " bytes");
}

absl::StatusOr<int64_t> CheckedSize(DType dtype, const Shape& shape) {
  const auto element_size = static_cast<int64_t>(ElementSize(dtype));
  if (element_size == 0) return InvalidArgument("cannot make a tensor of dtype ", dtype);
  if (shape.rank() > Tensor::kMaxRank) {
    return InvalidArgument("a rank of ", shape.rank(), " is above the limit of ", Tensor::kMaxRank);
  }
  const std::optional<int64_t> size = shape.ElementCount();
  const int64_t most = GetLimits().max_tensor_bytes;
  if (size && *size <= most && *size * element_size <= most) return *size;
  if (std::ranges::any_of(shape, [](int64_t axis) { return axis < 0; })) {
    return InvalidArgument("the shape ", shape, " has a negative size");
  }
  return ResourceExhausted("a tensor of type ", dtype, shape, " is above the limit of ",
                           BytesText(most), " (max-tensor)");
}

std::string_view AsText(const std::byte* bytes, size_t size) {
  return {reinterpret_cast<const char*>(bytes), size};
}

}  // namespace

Tensor::Tensor(DType dtype, Shape shape, int64_t size)
    : shape_(std::move(shape)), size_(size), dtype_(dtype) {
  if (dtype == DType::kString) {
    if (size > 0) storage_ = std::make_shared<std::string[]>(size);
  } else if (byte_size() > inline_.size()) {
    storage_ = internal::AllocateBuffer(byte_size());
  }
}

Tensor::Tensor(const Tensor& other) = default;
Tensor::~Tensor() = default;

Tensor::Tensor(Tensor&& other) noexcept
    : shape_(std::move(other.shape_)),
      size_(std::exchange(other.size_, 0)),
      storage_(std::move(other.storage_)),
      inline_(other.inline_),
      dtype_(std::exchange(other.dtype_, DType::kInvalid)),
      borrowed_(other.borrowed_) {}

// Both set the storage last, because the old one may be what owns `other`.
Tensor& Tensor::operator=(const Tensor& other) {
  shape_ = other.shape_;
  size_ = other.size_;
  inline_ = other.inline_;
  dtype_ = other.dtype_;
  borrowed_ = other.borrowed_;
  storage_ = other.storage_;
  return *this;
}

Tensor& Tensor::operator=(Tensor&& other) noexcept {
  shape_ = std::move(other.shape_);
  size_ = std::exchange(other.size_, 0);
  inline_ = other.inline_;
  dtype_ = std::exchange(other.dtype_, DType::kInvalid);
  borrowed_ = other.borrowed_;
  storage_ = std::move(other.storage_);
  return *this;
}

absl::StatusOr<Tensor> Tensor::Allocate(DType dtype, Shape shape) {
  MUSTER_ASSIGN_OR_RETURN(const int64_t size, CheckedSize(dtype, shape));
  try {
    return Tensor(dtype, std::move(shape), size);
  } catch (const std::bad_alloc&) {
    return Annotate(StatusFromCurrentException(), "for ", size, " elements of ", dtype);
  }
}

absl::StatusOr<Tensor> Tensor::Zeros(DType dtype, Shape shape) {
  absl::StatusOr<Tensor> out = Allocate(dtype, std::move(shape));
  if (out.ok() && IsPlain(dtype)) std::memset(out->mutable_bytes(), 0, out->byte_size());
  return out;
}

Tensor Tensor::Like(const Tensor& other) { return {other.dtype_, other.shape_, other.size_}; }

absl::StatusOr<Tensor> Tensor::Borrow(DType dtype, Shape shape, std::span<const std::byte> bytes,
                                      std::shared_ptr<const void> owner) {
  MUSTER_ASSIGN_OR_RETURN(const int64_t size, CheckedSize(dtype, shape));
  if (!IsPlain(dtype) || bytes.size() != size * ElementSize(dtype)) {
    return InvalidArgument(bytes.size(), " bytes cannot hold a tensor of type ", dtype, shape);
  }
  constexpr size_t kMostCopied = 256;
  const size_t alignment = ElementSize(dtype) / (IsComplex(dtype) ? 2 : 1);
  if (bytes.size() <= kMostCopied || reinterpret_cast<uintptr_t>(bytes.data()) % alignment != 0) {
    absl::StatusOr<Tensor> copy = Allocate(dtype, std::move(shape));
    if (copy.ok()) std::ranges::copy(bytes, copy->mutable_bytes());
    return copy;
  }
  if (auto* const keeper = std::get_deleter<internal::TensorKeeper>(owner)) {
    const auto* const earlier = std::get_deleter<internal::TensorKeeper>(keeper->kept.storage_);
    if (earlier != nullptr) keeper->kept = Tensor(earlier->kept);
  }
  Tensor out(dtype, std::move(shape), 0);
  out.size_ = size;
  out.storage_ = std::shared_ptr<void>(std::move(owner), const_cast<std::byte*>(bytes.data()));
  out.borrowed_ = true;
  return out;
}

Tensor Tensor::OfObject(DType dtype, std::shared_ptr<Object> object) {
  Tensor out(dtype, {}, 1);
  out.storage_ = std::move(object);
  return out;
}

Tensor Tensor::Resource(std::shared_ptr<Object> object) {
  return OfObject(DType::kResource, std::move(object));
}

Tensor Tensor::Variant(std::shared_ptr<Object> object) {
  return OfObject(DType::kVariant, std::move(object));
}

Object* Tensor::untyped_object() const {
  return RefersToObject(dtype_) ? static_cast<Object*>(storage_.get()) : nullptr;
}

bool Tensor::unique() const { return !storage_ || (!borrowed_ && internal::IsSoleOwner(storage_)); }

void Tensor::MakeUnique() {
  if (unique() || RefersToObject(dtype_)) return;
  Tensor copy = Like(*this);
  if (dtype_ == DType::kString) {
    std::ranges::copy(values<std::string>(), copy.mutable_data<std::string>());
  } else {
    std::memcpy(copy.mutable_bytes(), bytes(), byte_size());
  }
  *this = std::move(copy);
}

absl::StatusOr<Tensor> Tensor::Reshaped(Shape shape) const& {
  return Tensor(*this).Reshaped(std::move(shape));
}

absl::StatusOr<Tensor> Tensor::Reshaped(Shape shape) && {
  if (shape.ElementCount() != size_ || shape.rank() > kMaxRank ||
      (RefersToObject(dtype_) && !shape.empty())) {
    return InvalidArgument("cannot reshape a tensor of shape ", shape_, " to ", shape);
  }
  shape_ = std::move(shape);
  return std::move(*this);
}

Tensor Tensor::View(Shape shape, int64_t first_element, int64_t size) const {
  Tensor out(dtype_, std::move(shape), 0);
  out.size_ = size;
  if (size == 0) return out;
  const std::byte* const first = bytes() + first_element * ElementSize(dtype_);
  if (out.byte_size() <= inline_.size()) {
    std::memcpy(out.inline_.data(), first, out.byte_size());
  } else {
    out.storage_ = std::shared_ptr<void>(storage_, const_cast<std::byte*>(first));
    out.borrowed_ = borrowed_;
  }
  return out;
}

Tensor Tensor::Rows(int64_t first, int64_t count) const {
  if (rank() == 0 || first < 0 || count < 0 || count > dim(0) - first) [[unlikely]] {
    StopProgram(Concat("a tensor of ", TypeString(), " has no ", count, " rows from row ", first));
  }
  const int64_t row_size = size_ == 0 ? 0 : size_ / dim(0);
  Shape shape = shape_;
  shape[0] = count;
  return View(std::move(shape), first * row_size, count * row_size);
}

Tensor Tensor::Row(int64_t index) const {
  if (rank() == 0 || index < 0 || index >= dim(0)) [[unlikely]] {
    StopProgram(Concat("a tensor of ", TypeString(), " has no row ", index));
  }
  const int64_t row_size = size_ / dim(0);
  return View(shape_.AxesFrom(1), index * row_size, row_size);
}

size_t Tensor::MemorySize() const {
  size_t total = byte_size();
  if (dtype_ == DType::kString) {
    for (const std::string& text : values<std::string>()) total += text.size();
  }
  return total;
}

void Tensor::StopOnWrongDType(DType wanted) const {
  StopProgram(Concat("a tensor of ", TypeString(), " was read as ", wanted));
}

Digest Tensor::ComputeDigest(HashFunction function) const {
  Digester digester(function);
  digester.AddNumber(static_cast<uint64_t>(dtype_)).AddNumber(rank());
  for (const int64_t size : shape_) digester.AddNumber(size);
  if (dtype_ == DType::kString) {
    for (const std::string& text : values<std::string>()) digester.AddText(text);
  } else if (RefersToObject(dtype_)) {
    digester.AddNumber(reinterpret_cast<uintptr_t>(storage_.get()));
  } else {
    digester.AddText(AsText(bytes(), byte_size()));
  }
  return digester.Finish();
}

bool operator==(const Tensor& a, const Tensor& b) {
  if (a.dtype_ != b.dtype_) return false;
  if (!a.valid()) return true;
  if (a.shape_ != b.shape_) return false;
  if (RefersToObject(a.dtype_)) return a.storage_ == b.storage_;
  if (a.dtype_ == DType::kString) {
    return std::ranges::equal(a.values<std::string>(), b.values<std::string>());
  }
  return AsText(a.bytes(), a.byte_size()) == AsText(b.bytes(), b.byte_size());
}

}  // namespace muster
