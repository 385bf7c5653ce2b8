// Reads Protobuf messages field by field, straight into Muster's own types. Parsing into generated
// classes first would copy every tensor twice, and build every graph twice.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "muster/base/status.h"

namespace muster::internal {

// Protobuf counts a message's bytes in an int.
inline constexpr size_t kMaxMessageBytes = std::numeric_limits<int>::max() - 1;

// Bytes, and what keeps them alive.
struct SharedBytes {
  std::string_view bytes;
  std::shared_ptr<const void> owner;
};

// A cursor that stands on one field; at first, on one that holds the whole message. Each accessor
// uses the field up, and a field that nobody reads is skipped:
//
//   for (const int field : in.Fields()) {
//     if (field == kName) name = in.Text();
//   }
//
// The first failure sticks. After it messages have no fields and accessors give zeros, so a caller
// checks status() once, at the end.
class Reader {
 public:
  class FieldRange;

  // The message is the pieces joined. They must outlive the reader.
  explicit Reader(std::span<const std::string_view> pieces);
  explicit Reader(std::string_view message) : Reader(std::span(&message, 1)) {}
  ~Reader();

  // The numbers of the fields of the message that this field holds.
  FieldRange Fields();

  // Calls `read` on each field of that message that has this number.
  void Each(int field, absl::FunctionRef<void()> read);

  uint64_t Unsigned();
  int64_t Signed() { return static_cast<int64_t>(Unsigned()); }
  bool Bool() { return Unsigned() != 0; }
  double Double();
  std::string Text();

  // The text of one field of the message that this field holds.
  std::string TextOf(int field);

  // A copy of the bytes, aligned for any tensor.
  SharedBytes AlignedBytes();

  // The size of a field that holds bytes or a message. This does not use the field up.
  size_t Size();

  // Copies the Size() bytes.
  void CopyTo(void* out);

  // These add the entries of a repeated field, packed or not. `width` is 4 or 8.
  void AppendVarints(std::vector<int64_t>& out);
  void AppendFixed(size_t width, std::string& out);

  // Accounts for memory that the message asks for without holding the bytes, as a tensor that
  // repeats one value does. Fails beyond 2 GiB in all.
  bool Expand(uint64_t bytes);
  uint64_t expanded() const { return expanded_; }

  bool ok() const { return status_.ok(); }
  const absl::Status& status() const { return status_; }
  void Fail(absl::Status error) { status_.Update(std::move(error)); }
  template <typename... Pieces>
  void Refuse(const Pieces&... pieces) {
    Fail(InvalidArgument(pieces...));
  }

  // Calls `read` on this field, and gives its failure instead of keeping it.
  absl::Status Try(absl::FunctionRef<void()> read);

  // Adds where the failure happened, if there is one.
  void AnnotateFailure(std::string_view where) { status_ = Annotate(status_, where); }

  // The result's value; or else fails, and gives a default.
  template <typename T>
  T Take(absl::StatusOr<T> result) {
    Fail(result.status());
    return result.ok() ? *std::move(result) : T();
  }

  // `value`, unless reading it failed.
  template <typename T>
  absl::StatusOr<T> Finish(T value) const {
    if (!ok()) return status_;
    return value;
  }

 private:
  struct Stream;
  enum class WireType : int8_t { kUsed = -1, kVarint, kFixed64, kSized, kFixed32 = 5 };

  bool Use(WireType expected);
  void Check(bool well_formed);
  int Enter();
  void Leave(int outer_limit);
  int NextField();
  void SkipField();

  std::unique_ptr<Stream> stream_;
  WireType wire_type_ = WireType::kSized;
  int size_ = 0;  // Of a field that is kSized.
  uint64_t expanded_ = 0;
  absl::Status status_;
};

class Reader::FieldRange {
 public:
  struct End {};
  struct Iterator {
    int operator*() const { return field; }
    void operator++() { field = in.NextField(); }
    bool operator!=(End /*end*/) const { return field != 0; }
    Reader& in;
    int field;
  };

  explicit FieldRange(Reader& in) : in_(in), outer_limit_(in.Enter()) {}
  FieldRange(const FieldRange&) = delete;
  FieldRange& operator=(const FieldRange&) = delete;
  ~FieldRange() { in_.Leave(outer_limit_); }

  Iterator begin() { return {in_, in_.NextField()}; }
  static End end() { return {}; }

 private:
  Reader& in_;
  int outer_limit_;
};

inline Reader::FieldRange Reader::Fields() { return FieldRange(*this); }

}  // namespace muster::internal
