// Writes Protobuf messages field by field, without copying large tensors.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "muster/serialization/support/reader.h"

namespace muster::internal {

// Bytes in pieces.
using Rope = std::vector<SharedBytes>;

size_t SizeOf(const Rope& rope);
std::string Flatten(const Rope& rope);

// Every call writes its field, even with a default value. The first failure sticks, and comes out
// of Finish.
class Writer {
 public:
  // A negative number converts to what Protobuf's int32 and int64 expect.
  void Number(int field, uint64_t value);
  void Float(int field, float value);
  void Double(int field, double value);
  void Text(int field, std::string_view text);
  void TextUnlessEmpty(int field, std::string_view text);
  void PackedNumbers(int field, std::span<const int64_t> values);

  // Refers to the bytes instead of copying them, unless they are few.
  void Bytes(int field, const Rope& bytes);

  // A field that holds what `write_fields` writes.
  void Message(int field, absl::FunctionRef<void()> write_fields);

  size_t size() const { return own_.size() + inserted_size_; }
  bool ok() const { return status_.ok(); }
  void Fail(absl::Status error) { status_.Update(std::move(error)); }
  template <typename... Pieces>
  void Refuse(const Pieces&... pieces) {
    Fail(InvalidArgument(pieces...));
  }

  // Fails with RESOURCE_EXHAUSTED above kMaxMessageBytes.
  absl::StatusOr<Rope> Finish() &&;

 private:
  struct Insertion {
    size_t offset;  // Into `own_`.
    SharedBytes bytes;
  };

  void Varint(uint64_t value);
  void Tag(int field, int wire_type) { Varint(static_cast<uint64_t>(field) << 3 | wire_type); }
  void CheckSize();

  std::string own_;
  std::vector<Insertion> insertions_;
  size_t inserted_size_ = 0;
  absl::Status status_;
};

}  // namespace muster::internal
