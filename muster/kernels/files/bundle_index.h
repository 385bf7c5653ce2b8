// The index of a tensor bundle, which is the format of TensorFlow's checkpoints and dataset caches.
// The file PREFIX.index is a LevelDB table, from each tensor's name to its place in a data file.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/engine/support/run_context.h"

namespace muster::internal {

// The part of one axis that a slice takes.
struct Extent {
  static constexpr int64_t kWholeAxis = -1;
  int64_t start = 0;
  int64_t length = kWholeAxis;
};
using Slice = std::vector<Extent>;

struct BundleEntry {
  DType dtype = DType::kInvalid;
  Shape shape;
  int64_t shard = 0;
  uint64_t offset = 0;
  uint64_t size = 0;
  uint32_t checksum = 0;
  // If there are any, the tensor was saved in these parts, and each has an entry of its own.
  std::vector<Slice> slices;
};

// Immutable. Its errors name the file, and are DATA_LOSS if that is damaged.
class BundleIndex {
 public:
  // Reads the whole index into memory. Fails as FileStream::Open does.
  static absl::StatusOr<std::shared_ptr<const BundleIndex>> Read(const RunContext& run,
                                                                 std::string_view prefix);
  static std::string PathFor(std::string_view prefix) { return Concat(prefix, ".index"); }

  explicit BundleIndex(std::string_view prefix);
  ~BundleIndex();

  // Fails with NOT_FOUND if the bundle has no such tensor. An entry's shape has an element count.
  absl::StatusOr<BundleEntry> Find(std::string_view name) const;
  absl::StatusOr<BundleEntry> FindSlice(std::string_view name, const Slice& slice) const;

  // The name that sorts last, which is empty if there are no tensors.
  absl::StatusOr<std::string> LastName() const;

  std::string ShardPath(int64_t shard) const;

  // An error that says that this file is damaged.
  absl::Status Damaged(std::string_view reason) const;

 private:
  class Table;

  absl::Status ReadHeader();

  std::string prefix_;
  std::unique_ptr<Table> table_;
  int64_t num_shards_ = 0;
};

}  // namespace muster::internal
