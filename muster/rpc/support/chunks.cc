#include "muster/rpc/support/chunks.h"

#include <algorithm>
#include <utility>

#include "muster/proto/executor_service.fields.h"
#include "muster/values/support/buffer_pool.h"

namespace muster::internal {
namespace {

constexpr size_t kMostBytesWhole = 256 << 10;
constexpr size_t kMostBytesInChunk = (1 << 20) - (1 << 10);  // Leaves room for its envelope.

// Cuts a part into runs of at most `room` bytes for the first, and kMostBytesInChunk after that.
void Cut(const Rope& part, size_t room, std::vector<Rope>& runs) {
  runs.emplace_back();
  for (SharedBytes piece : part) {
    while (!piece.bytes.empty()) {
      if (room == 0) {
        runs.emplace_back();
        room = kMostBytesInChunk;
      }
      const std::string_view taken = piece.bytes.substr(0, room);
      runs.back().push_back({taken, piece.owner});
      piece.bytes.remove_prefix(taken.size());
      room -= taken.size();
    }
  }
}

}  // namespace

absl::StatusOr<Shipment> Ship(const Value& value) {
  MUSTER_ASSIGN_OR_RETURN(std::vector<Rope> parts, EncodeInParts(value));
  if (parts.size() == 1 && SizeOf(parts[0]) <= kMostBytesWhole) {
    return Shipment{false, std::move(parts)};
  }
  std::vector<int64_t> sizes;
  std::vector<Rope> runs;
  for (const Rope& part : parts) {
    // The first chunk also lists the sizes.
    Cut(part, runs.empty() ? kMostBytesWhole : kMostBytesInChunk, runs);
    sizes.push_back(static_cast<int64_t>(SizeOf(part)));
  }
  Shipment shipment{true};
  for (const Rope& run : runs) {
    MUSTER_ASSIGN_OR_RETURN(shipment.messages.emplace_back(), Encode([&](Writer& out) {
                              out.PackedNumbers(v1::Chunk::kPartSizeFieldNumber, sizes);
                              out.Bytes(v1::Chunk::kDataFieldNumber, run);
                            }));
    sizes.clear();
  }
  return shipment;
}

std::optional<Value> Assembler::Add(Reader& in) {
  std::vector<int64_t> sizes;
  for (const int field : in.Fields()) {
    if (field == v1::Chunk::kPartSizeFieldNumber) in.AppendVarints(sizes);
    if (field != v1::Chunk::kDataFieldNumber) continue;
    if (!sizes.empty()) Begin(in, std::exchange(sizes, {}));
    if (in.ok() && !ignoring_) Append(in);
  }
  if (!sizes.empty()) Begin(in, std::move(sizes));
  std::optional<Value> value;
  if (in.ok() && !sizes_.empty() && parts_.size() == sizes_.size()) {
    ValueReading reading{.later_parts = std::span(parts_).subspan(1), .cache = options_.cache};
    value = in.Take(Decode(parts_[0].bytes, [&](Reader& whole) {
      whole.Expand(in.expanded());  // The value may expand only as far as its last chunk still may.
      return ReadValue(whole, reading);
    }));
  }
  if (value || !in.ok()) Reset();
  if (!in.ok()) ignoring_ = true;
  return value;
}

void Assembler::Begin(Reader& in, std::vector<int64_t> sizes) {
  Reset();
  size_t total = 0;
  for (const int64_t size : sizes) {
    if (size <= 0) return in.Refuse("a part of a value cannot have the size ", size);
    if (static_cast<size_t>(size) > options_.max_bytes - total) {
      return in.Fail(
          ResourceExhausted("a value may have at most ", options_.max_bytes, " bytes (max-value)"));
    }
    total += size;
  }
  sizes_ = std::move(sizes);
  total_ = total;
  if (options_.gauge) *options_.gauge += total_;
}

void Assembler::Append(Reader& in) {
  if (parts_.size() == sizes_.size()) return in.Refuse("a chunk belongs to no part of a value");
  const size_t size = sizes_[parts_.size()];
  const size_t arriving = in.Size();
  if (arriving > size - filled_) return in.Refuse("a chunk runs past the end of its part");
  if (!part_) part_ = AllocateBuffer(size);
  char* const start = static_cast<char*>(part_.get());
  in.CopyTo(start + filled_);
  filled_ += arriving;
  if (filled_ < size) return;
  parts_.push_back({{start, size}, std::move(part_)});
  part_ = nullptr;
  filled_ = 0;
}

void Assembler::Reset() {
  if (options_.gauge) *options_.gauge -= total_;
  total_ = 0;
  sizes_.clear();
  parts_.clear();
  part_ = nullptr;
  filled_ = 0;
  ignoring_ = false;
}

}  // namespace muster::internal
