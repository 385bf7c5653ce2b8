#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

#include "muster/kernels/files/bundle_index.h"
#include "muster/kernels/files/file_stream.h"

namespace muster::internal {

// Reads the tensors of a bundle from its data files, and checks their checksums. One thread uses it
// at a time. A damaged file gives DATA_LOSS, with the file's name.
class BundleReader {
 public:
  explicit BundleReader(std::shared_ptr<const BundleIndex> index) : index_(std::move(index)) {}

  // Both fail with INVALID_ARGUMENT unless the tensor was saved with this dtype.
  absl::StatusOr<Tensor> Read(const RunContext& run, std::string_view name, DType dtype);

  // A part of a tensor whose whole has that `shape`, however it was split when it was saved.
  absl::StatusOr<Tensor> ReadSlice(const RunContext& run, std::string_view name, DType dtype,
                                   const Shape& shape, const Slice& slice);

 private:
  struct Box;

  absl::StatusOr<BundleEntry> Find(std::string_view name, DType dtype) const;
  absl::StatusOr<Tensor> Assemble(const RunContext& run, std::string_view name,
                                  const BundleEntry& entry, const Box& wanted);
  absl::StatusOr<Tensor> ReadStored(const RunContext& run, const BundleEntry& entry);

  std::shared_ptr<const BundleIndex> index_;
  int64_t shard_ = -1;  // The one that `file_` has open.
  std::unique_ptr<FileStream> file_;
};

}  // namespace muster::internal
