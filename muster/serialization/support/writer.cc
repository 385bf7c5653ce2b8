#include "muster/serialization/support/writer.h"

#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <array>
#include <memory>

namespace muster::internal {
namespace {

constexpr int kVarint = 0;
constexpr int kFixed64 = 1;
constexpr int kSized = 2;
constexpr int kFixed32 = 5;

// Below this, a copy is cheaper than a piece of its own.
constexpr size_t kFewestBytesShared = 8 << 10;

// Most messages fit, and so are never moved as they grow.
constexpr size_t kFirstCapacity = 112;
constexpr uint64_t kLargestInOneByte = 127;

class EncodedVarint {
 public:
  explicit EncodedVarint(uint64_t value)
      : size_(google::protobuf::io::CodedOutputStream::WriteVarint64ToArray(value, bytes_.data()) -
              bytes_.data()) {}
  std::string_view view() const { return {reinterpret_cast<const char*>(bytes_.data()), size_}; }

 private:
  std::array<uint8_t, 10> bytes_{};
  size_t size_;
};

}  // namespace

size_t SizeOf(const Rope& rope) {
  size_t total = 0;
  for (const SharedBytes& piece : rope) total += piece.bytes.size();
  return total;
}

std::string Flatten(const Rope& rope) {
  std::string flat;
  flat.reserve(SizeOf(rope));
  for (const SharedBytes& piece : rope) flat += piece.bytes;
  return flat;
}

void Writer::Varint(uint64_t value) {
  if (own_.empty()) own_.reserve(kFirstCapacity);
  if (value <= kLargestInOneByte) return own_.push_back(static_cast<char>(value));
  own_ += EncodedVarint(value).view();
}

void Writer::Number(int field, uint64_t value) {
  Tag(field, kVarint);
  Varint(value);
}

void Writer::Float(int field, float value) {
  Tag(field, kFixed32);
  own_.append(reinterpret_cast<const char*>(&value), sizeof(value));
}

void Writer::Double(int field, double value) {
  Tag(field, kFixed64);
  own_.append(reinterpret_cast<const char*>(&value), sizeof(value));
}

void Writer::Text(int field, std::string_view text) {
  Tag(field, kSized);
  Varint(text.size());
  // With room for the lengths of the enclosing messages, which grow afterwards.
  if (own_.size() + text.size() > own_.capacity()) {
    own_.reserve(std::max(2 * own_.capacity(), own_.size() + text.size() + kFirstCapacity));
  }
  own_ += text;
}

void Writer::TextUnlessEmpty(int field, std::string_view text) {
  if (!text.empty()) Text(field, text);
}

void Writer::PackedNumbers(int field, std::span<const int64_t> values) {
  if (values.empty()) return;
  Message(field, [&] {
    for (const int64_t value : values) Varint(value);
  });
}

void Writer::Bytes(int field, const Rope& bytes) {
  Tag(field, kSized);
  Varint(SizeOf(bytes));
  for (const SharedBytes& piece : bytes) {
    if (piece.bytes.size() < kFewestBytesShared) {
      own_ += piece.bytes;
    } else {
      inserted_size_ += piece.bytes.size();
      insertions_.push_back({own_.size(), piece});
    }
  }
}

void Writer::Message(int field, absl::FunctionRef<void()> write_fields) {
  CheckSize();
  if (!ok()) return;
  Tag(field, kSized);
  const size_t length_offset = own_.size();
  own_ += '\0';  // Enough for most lengths. A longer one moves what follows it.
  const size_t start = size();
  const size_t first_insertion = insertions_.size();
  write_fields();
  if (size() - start <= kLargestInOneByte) {
    own_[length_offset] = static_cast<char>(size() - start);
    return;
  }
  const EncodedVarint length(size() - start);
  own_.replace(length_offset, 1, length.view());
  for (size_t i = first_insertion; i < insertions_.size(); ++i) {
    insertions_[i].offset += length.view().size() - 1;
  }
}

void Writer::CheckSize() {
  if (ok() && size() > kMaxMessageBytes) {
    Fail(ResourceExhausted("the message is above Protobuf's limit of 2 GiB"));
  }
}

absl::StatusOr<Rope> Writer::Finish() && {
  CheckSize();
  if (!ok()) return status_;
  const auto owner = std::make_shared<const std::string>(std::move(own_));
  const std::string_view own = *owner;
  Rope rope;
  size_t done = 0;
  for (Insertion& insertion : insertions_) {
    if (insertion.offset > done) rope.push_back({own.substr(done, insertion.offset - done), owner});
    rope.push_back(std::move(insertion.bytes));
    done = insertion.offset;
  }
  if (done < own.size()) rope.push_back({own.substr(done), owner});
  return rope;
}

}  // namespace muster::internal
