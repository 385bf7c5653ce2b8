#include "muster/kernels/files/bundle_reader.h"

#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "muster/kernels/array/strided_copy.h"
#include "muster/kernels/data/masked_crc.h"
#include "muster/kernels/variants/composites.h"

namespace muster::internal {
namespace {

using google::protobuf::io::CodedInputStream;

// Reads a checksum of all that `crc` has seen, which then counts towards the next one.
bool ReadChecksum(CodedInputStream& in, MaskedCrc& crc) {
  uint32_t checksum = 0;
  if (!in.ReadLittleEndian32(&checksum) || checksum != crc.value()) return false;
  crc.Add(&checksum, sizeof(checksum));
  return true;
}

bool ReadText(CodedInputStream& in, uint64_t length, MaskedCrc& crc, std::string& text) {
  if (length > static_cast<uint64_t>(in.BytesUntilLimit())) return false;
  if (!in.ReadString(&text, static_cast<int>(length))) return false;
  crc.Add(text.data(), text.size());
  return true;
}

// Strings are stored as all the lengths, a checksum, and then all the characters.
bool ParseStrings(CodedInputStream& in, MaskedCrc& crc, std::span<std::string> strings) {
  std::vector<uint32_t> lengths(strings.size());
  for (uint32_t& length : lengths) {
    if (!in.ReadVarint32(&length)) return false;
    crc.Add(&length, sizeof(length));
  }
  if (!ReadChecksum(in, crc)) return false;
  for (size_t i = 0; i < strings.size(); ++i) {
    if (!ReadText(in, lengths[i], crc, strings[i])) return false;
  }
  return true;
}

// Each variant is stored as a length, a message and a checksum.
bool ParseVariants(CodedInputStream& in, MaskedCrc& crc, std::span<std::string> messages) {
  for (std::string& message : messages) {
    uint64_t length = 0;
    if (!in.ReadVarint64(&length)) return false;
    crc.Add(&length, sizeof(length));
    if (!ReadText(in, length, crc, message) || !ReadChecksum(in, crc)) return false;
  }
  return true;
}

// The next two give nothing if the bytes do not match the entry or its checksum.
absl::StatusOr<std::optional<Tensor>> ReadNumbers(const RunContext& run, const FileStream& file,
                                                  const BundleEntry& entry) {
  const size_t width = ElementSize(entry.dtype);
  if (entry.size % width != 0 || !std::cmp_equal(entry.size / width, *entry.shape.ElementCount())) {
    return std::nullopt;
  }
  MUSTER_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(entry.dtype, entry.shape));
  const std::span<std::byte> bytes(tensor.mutable_bytes(), tensor.byte_size());
  MUSTER_RETURN_IF_ERROR(file.ReadAt(run, entry.offset, bytes));
  if (MaskedCrc().Add(bytes.data(), bytes.size()).value() != entry.checksum) return std::nullopt;
  if (entry.dtype == DType::kBool) {
    for (std::byte& flag : bytes) flag = std::min(flag, std::byte{1});
  }
  return tensor;
}

// For variants, it gives their messages.
absl::StatusOr<std::optional<Tensor>> ReadStrings(const RunContext& run, const FileStream& file,
                                                  const BundleEntry& entry) {
  if (entry.size > FileStream::kMaxRecordBytes) {
    return ResourceExhausted("a tensor of strings is longer than ",
                             FileStream::kMaxRecordBytes >> 30, " GiB");
  }
  if (std::cmp_greater(*entry.shape.ElementCount(), entry.size)) return std::nullopt;
  MUSTER_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(DType::kString, entry.shape));
  if (tensor.size() == 0) return tensor;
  std::vector<uint8_t> bytes(entry.size);
  MUSTER_RETURN_IF_ERROR(file.ReadAt(run, entry.offset, std::as_writable_bytes(std::span(bytes))));
  CodedInputStream in(bytes.data(), static_cast<int>(bytes.size()));
  MaskedCrc crc;
  const auto parse = entry.dtype == DType::kString ? ParseStrings : ParseVariants;
  if (!parse(in, crc, tensor.mutable_values<std::string>())) return std::nullopt;
  if (crc.value() != entry.checksum) return std::nullopt;
  return tensor;
}

}  // namespace

// A part of a tensor, as the index of its first element and its shape.
struct BundleReader::Box {
  static Box Whole(const Shape& shape) { return {Integers(shape.size(), 0), shape}; }

  // Nothing unless the slice lies within the shape.
  static std::optional<Box> Of(const Slice& slice, const Shape& shape) {
    if (slice.size() != shape.size()) return std::nullopt;
    Box box = Whole(shape);
    for (int axis = 0; axis < shape.rank(); ++axis) {
      const auto [start, length] = slice[axis];
      if (length == Extent::kWholeAxis && start == 0) continue;
      if (start < 0 || length < 0 || length > shape[axis] - start) return std::nullopt;
      box.first[axis] = start;
      box.shape[axis] = length;
    }
    return box;
  }

  Box Intersect(const Box& other) const {
    Box common = *this;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      const int64_t end =
          std::min(first[axis] + shape[axis], other.first[axis] + other.shape[axis]);
      common.first[axis] = std::max(first[axis], other.first[axis]);
      common.shape[axis] = std::max<int64_t>(end - common.first[axis], 0);
    }
    return common;
  }

  // Where this box lies in a tensor that holds the elements of `outer`.
  Layout Within(const Box& outer) const {
    Layout layout = DenseLayout(outer.shape);
    for (int axis = 0; axis < shape.rank(); ++axis) {
      layout.offset += (first[axis] - outer.first[axis]) * layout.strides[axis];
    }
    return layout;
  }

  int64_t count() const { return shape.ElementCount().value_or(0); }

  Integers first;
  Shape shape;
};

absl::StatusOr<Tensor> BundleReader::Read(const RunContext& run, std::string_view name,
                                          DType dtype) {
  MUSTER_ASSIGN_OR_RETURN(const BundleEntry entry, Find(name, dtype));
  if (entry.slices.empty()) return ReadStored(run, entry);
  return Assemble(run, name, entry, Box::Whole(entry.shape));
}

absl::StatusOr<Tensor> BundleReader::ReadSlice(const RunContext& run, std::string_view name,
                                               DType dtype, const Shape& shape,
                                               const Slice& slice) {
  MUSTER_ASSIGN_OR_RETURN(const BundleEntry entry, Find(name, dtype));
  if (entry.shape != shape) {
    return InvalidArgument("the tensor was saved with the shape ", entry.shape, ", not ", shape);
  }
  const std::optional<Box> wanted = Box::Of(slice, shape);
  if (!wanted) return InvalidArgument("the slice does not lie within the shape ", shape);
  if (!entry.slices.empty()) return Assemble(run, name, entry, *wanted);
  if (dtype == DType::kVariant) return InvalidArgument("variants cannot be read in slices");
  MUSTER_ASSIGN_OR_RETURN(const Tensor whole, ReadStored(run, entry));
  MUSTER_ASSIGN_OR_RETURN(Tensor part, Tensor::Allocate(dtype, wanted->shape));
  if (part.size() == 0) return part;
  CopyBox(wanted->shape, whole, wanted->Within(Box::Whole(shape)), part, DenseLayout(part.shape()));
  return part;
}

absl::StatusOr<BundleEntry> BundleReader::Find(std::string_view name, DType dtype) const {
  if (dtype != DType::kVariant && ElementSize(dtype) == 0) {
    return InvalidArgument("a ", dtype, " tensor cannot be read from a file");
  }
  MUSTER_ASSIGN_OR_RETURN(BundleEntry entry, index_->Find(name));
  if (entry.dtype == dtype) return entry;
  return InvalidArgument("the tensor was saved as ", entry.dtype, ", not ", dtype);
}

absl::StatusOr<Tensor> BundleReader::Assemble(const RunContext& run, std::string_view name,
                                              const BundleEntry& entry, const Box& wanted) {
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Zeros(entry.dtype, wanted.shape));
  int64_t filled = 0;
  for (const Slice& slice : entry.slices) {
    const std::optional<Box> stored = Box::Of(slice, entry.shape);
    if (!stored) return index_->Damaged("a slice does not lie within its tensor");
    const Box common = wanted.Intersect(*stored);
    if (common.count() == 0) continue;
    MUSTER_ASSIGN_OR_RETURN(const BundleEntry part, index_->FindSlice(name, slice));
    if (part.dtype != entry.dtype || part.shape != stored->shape) {
      return index_->Damaged("a slice does not match its entry");
    }
    MUSTER_ASSIGN_OR_RETURN(const Tensor elements, ReadStored(run, part));
    CopyBox(common.shape, elements, common.Within(*stored), out, common.Within(wanted));
    filled += common.count();
  }
  if (filled == out.size()) return out;
  return InvalidArgument("the saved slices hold ", filled, " elements of the ", out.size(),
                         " that are asked for");
}

absl::StatusOr<Tensor> BundleReader::ReadStored(const RunContext& run, const BundleEntry& entry) {
  if (shard_ != entry.shard) {
    MUSTER_ASSIGN_OR_RETURN(
        file_, FileStream::Open(run, index_->ShardPath(entry.shard), Compression::kNone));
    shard_ = entry.shard;
  }
  if (entry.offset > file_->size() || entry.size > file_->size() - entry.offset) {
    return DamagedFile(index_->ShardPath(shard_), "it is cut short");
  }
  const bool has_strings = entry.dtype == DType::kString || entry.dtype == DType::kVariant;
  absl::StatusOr<std::optional<Tensor>> tensor =
      has_strings ? ReadStrings(run, *file_, entry) : ReadNumbers(run, *file_, entry);
  if (!tensor.ok()) return Annotate(tensor.status(), "file ", Quote(index_->ShardPath(shard_)));
  if (!tensor->has_value()) {
    return DamagedFile(index_->ShardPath(shard_), "a tensor does not match its size or checksum");
  }
  if (entry.dtype == DType::kVariant) return DecodeVariants(**tensor);
  return **std::move(tensor);
}

}  // namespace muster::internal
