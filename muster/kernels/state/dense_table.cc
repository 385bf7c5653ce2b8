#include "muster/kernels/state/dense_table.h"

#include <bit>
#include <utility>

#include "muster/kernels/array/sizes.h"
#include "muster/kernels/array/strided_copy.h"
#include "muster/kernels/support/elements.h"

namespace muster::internal {
namespace {

// Programs can see the buckets, so keys are hashed and probed for as in TensorFlow.
class DenseTable final : public LookupTable {
 public:
  DenseTable(TableType type, DenseTableOptions options)
      : type_(std::move(type)),
        options_(std::move(options)),
        key_size_(options_.empty_key.size()),
        value_size_(CountFrom(type_.value_shape, 0)) {}

  const TableType& type() const override { return type_; }
  int64_t size() const override { return size_; }

  absl::StatusOr<Tensor> Find(const Tensor& keys, const Tensor& fallback) const override {
    MUSTER_ASSIGN_OR_RETURN(const Shape shape, ValuesShape(keys));
    MUSTER_RETURN_IF_ERROR(
        ExpectValues(fallback, fallback.shape() == shape ? shape : type_.value_shape));
    MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(type_.value, shape));
    for (int64_t i = 0; i < Count(keys); ++i) {
      const Place place = Locate(keys, i);
      const int64_t row = place.held ? place.bucket : fallback.shape() == shape ? i : 0;
      CopyElements(place.held ? values_ : fallback, row * value_size_, value_size_, out,
                   i * value_size_);
    }
    return out;
  }

  absl::Status Insert(const Tensor& keys, const Tensor& values) override {
    MUSTER_ASSIGN_OR_RETURN(const Shape shape, ValuesShape(keys));
    MUSTER_RETURN_IF_ERROR(ExpectValues(values, shape));
    int64_t buckets = Count(keys_);
    const auto wanted = static_cast<float>(size_ + Count(keys));
    while (wanted > static_cast<float>(buckets) * options_.most_load && buckets < Tensor::kMaxBytes)
      buckets *= 2;
    if (buckets > Count(keys_)) {
      const auto old = std::pair(keys_, values_);
      MUSTER_RETURN_IF_ERROR(Clear(buckets));
      Put(old.first, old.second);
    }
    Put(keys, values);
    return absl::OkStatus();
  }

  absl::Status Remove(const Tensor& keys) override {
    MUSTER_RETURN_IF_ERROR(ValuesShape(keys).status());
    keys_.MakeUnique();
    for (int64_t i = 0; i < Count(keys); ++i) {
      const Place place = Locate(keys, i);
      if (!place.held) continue;
      CopyElements(options_.deleted_key, 0, key_size_, keys_, place.bucket * key_size_);
      --size_;
    }
    return absl::OkStatus();
  }

  absl::Status Import(const Tensor& keys, const Tensor& values) override {
    MUSTER_RETURN_IF_ERROR(ExpectDType(keys, type_.key, "the keys"));
    const int64_t buckets = Count(keys);
    if (keys.shape() != Shape{buckets, key_size_} ||
        !std::has_single_bit(static_cast<uint64_t>(buckets))) {
      return InvalidArgument("keys of shape ", keys.shape(),
                             " are not the buckets that a table exported");
    }
    MUSTER_RETURN_IF_ERROR(ExpectValues(values, {buckets, value_size_}));
    keys_ = keys;
    values_ = values;
    size_ = 0;
    for (int64_t i = 0; i < buckets; ++i) size_ += IsFree(keys_, i) ? 0 : 1;
    return absl::OkStatus();
  }

  absl::StatusOr<std::pair<Tensor, Tensor>> Export() const override {
    return std::pair(keys_, values_);
  }

  absl::Status Clear(int64_t buckets) {
    const Shape shape = {buckets, key_size_};
    MUSTER_ASSIGN_OR_RETURN(Tensor values, Tensor::Zeros(type_.value, {buckets, value_size_}));
    MUSTER_ASSIGN_OR_RETURN(keys_, Tensor::Allocate(type_.key, shape));
    CopyBox(shape, options_.empty_key, {0, {0, 1}}, keys_, DenseLayout(shape));
    values_ = std::move(values);
    size_ = 0;
    return absl::OkStatus();
  }

 private:
  // The bucket that holds a key, or else the first free one on its way.
  struct Place {
    int64_t bucket = -1;
    bool held = false;
  };

  int64_t Count(const Tensor& keys) const { return keys.size() / key_size_; }

  bool Same(const Tensor& a, int64_t i, const Tensor& b, int64_t j) const {
    for (int64_t k = 0; k < key_size_; ++k) {
      if (ElementBytes(a, i * key_size_ + k) != ElementBytes(b, j * key_size_ + k)) return false;
    }
    return true;
  }

  bool IsFree(const Tensor& keys, int64_t i) const {
    return Same(keys, i, options_.empty_key, 0) || Same(keys, i, options_.deleted_key, 0);
  }

  uint64_t Hash(const Tensor& keys, int64_t i) const {
    if (key_size_ == 1) return HashKey(type_.key, ElementBytes(keys, i));
    uint64_t hash = 0;
    for (int64_t k = i * key_size_; k < (i + 1) * key_size_; ++k) {
      hash ^= HashKey(type_.key, ElementBytes(keys, k)) + 0x9E3779B97F4A7800 + (hash << 10) +
              (hash >> 4);
    }
    return hash;
  }

  // Steps of 1, 2, 3 and so on reach every bucket, since they number a power of two.
  Place Locate(const Tensor& keys, int64_t i) const {
    Place place;
    uint64_t position = Hash(keys, i);
    for (int64_t step = 1; step <= Count(keys_); position += step++) {
      const auto bucket = static_cast<int64_t>(position & (Count(keys_) - 1));
      if (Same(keys_, bucket, keys, i)) return {bucket, true};
      if (place.bucket < 0 && IsFree(keys_, bucket)) place.bucket = bucket;
      if (Same(keys_, bucket, options_.empty_key, 0)) break;
    }
    return place;
  }

  // There must be room. Free buckets among the keys are skipped.
  void Put(const Tensor& keys, const Tensor& values) {
    keys_.MakeUnique();
    values_.MakeUnique();
    for (int64_t i = 0; i < Count(keys); ++i) {
      if (IsFree(keys, i)) continue;
      const Place place = Locate(keys, i);
      CopyElements(keys, i * key_size_, key_size_, keys_, place.bucket * key_size_);
      CopyElements(values, i * value_size_, value_size_, values_, place.bucket * value_size_);
      size_ += place.held ? 0 : 1;
    }
  }

  // Checks the keys too.
  absl::StatusOr<Shape> ValuesShape(const Tensor& keys) const {
    MUSTER_RETURN_IF_ERROR(ExpectDType(keys, type_.key, "the keys"));
    const int outer = keys.rank() - options_.empty_key.rank();
    if (outer < 0 || keys.shape().AxesFrom(outer) != options_.empty_key.shape()) {
      return InvalidArgument("the keys' shape ", keys.shape(), " does not end in ",
                             options_.empty_key.shape());
    }
    for (int64_t i = 0; i < Count(keys); ++i) {
      if (IsFree(keys, i))
        return InvalidArgument("key ", i, " is the table's empty_key or deleted_key");
    }
    return JoinShapes({keys.shape().Axes(0, outer), type_.value_shape});
  }

  absl::Status ExpectValues(const Tensor& values, const Shape& shape) const {
    if (values.dtype() == type_.value && values.shape() == shape) return absl::OkStatus();
    return InvalidArgument("expected the values ", type_.value, shape, ", but got ",
                           values.TypeString());
  }

  const TableType type_;
  const DenseTableOptions options_;
  const int64_t key_size_;
  const int64_t value_size_;
  Tensor keys_;    // [buckets, key_size_]
  Tensor values_;  // [buckets, value_size_]
  int64_t size_ = 0;
};

}  // namespace

absl::StatusOr<std::shared_ptr<LookupTable>> MakeDenseTable(TableType type,
                                                            DenseTableOptions options) {
  const Tensor& empty = options.empty_key;
  MUSTER_RETURN_IF_ERROR(ExpectDType(empty, type.key, "empty_key"));
  MUSTER_RETURN_IF_ERROR(ExpectSameDType(empty, options.deleted_key));
  MUSTER_RETURN_IF_ERROR(ExpectSameShape(empty, options.deleted_key));
  if (empty.rank() > 1 || empty == options.deleted_key) {
    return InvalidArgument("empty_key and deleted_key must be scalars or vectors that differ");
  }
  if (!(options.most_load > 0 && options.most_load < 1)) {
    return InvalidArgument("max_load_factor must lie between 0 and 1, but is ", options.most_load);
  }
  const int64_t buckets = options.buckets;
  if (buckets < 4 || !std::has_single_bit(static_cast<uint64_t>(buckets))) {
    return InvalidArgument("initial_num_buckets must be a power of two from 4 up, but is ",
                           buckets);
  }
  auto table = std::make_shared<DenseTable>(std::move(type), std::move(options));
  MUSTER_RETURN_IF_ERROR(table->Clear(buckets));
  return table;
}

}  // namespace muster::internal
