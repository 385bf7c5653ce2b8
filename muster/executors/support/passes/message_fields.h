// The packing that all messages between a pool and its workers use. A message is an ordinary value,
// so that it crosses any executor and any wire, and the tensors in it are never copied.
//
// It is the tuple <numbers, texts, values...>. Each field is appended to the list for its kind, and
// the reader must ask for the fields in the order in which they were written.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "muster/base/status.h"
#include "muster/values/value.h"

namespace muster::internal {

class FieldWriter {
 public:
  void Number(int64_t number) { numbers_.push_back(number); }
  void Flag(bool flag) { Number(flag ? 1 : 0); }
  void Text(std::string_view text) { texts_.emplace_back(text); }
  void Part(Value value) { parts_.push_back(std::move(value)); }

  void Status(const absl::Status& status) {
    Number(status.raw_code());
    if (!status.ok()) Text(FromAbsl(status.message()));
  }

  Value Finish() && {
    parts_[0] = Tensor::Vector<int64_t>(numbers_);
    parts_[1] = Tensor::Vector<std::string>(texts_);
    return Value::Tuple(std::move(parts_));
  }

 private:
  std::vector<int64_t> numbers_;
  std::vector<std::string> texts_;
  std::vector<Value> parts_ = std::vector<Value>(2);  // The first two are for the lists above.
};

// After a field that is missing or out of range, it gives zeros and empty values, and Finish fails.
// So a decoder need not check each field.
class FieldReader {
 public:
  explicit FieldReader(Value message) {
    valid_ = message.is_tuple() && message.elements().size() >= 2 &&
             IsTensorOf(message[0], DType::kInt64) && IsTensorOf(message[1], DType::kString);
    if (!valid_) return;
    elements_ = std::move(message).TakeParts();
    numbers_ = elements_[0].tensor().values<int64_t>();
    texts_ = elements_[1].tensor().values<std::string>();
    parts_ = std::span(elements_).subspan(2);
  }
  FieldReader(const FieldReader&) = delete;
  FieldReader& operator=(const FieldReader&) = delete;

  int64_t Number() { return Expect(!numbers_.empty()) ? PopFront(numbers_) : 0; }
  bool Flag() { return NumberUpTo(1) == 1; }
  Value Part() { return Expect(!parts_.empty()) ? std::move(PopFront(parts_)) : Value(); }

  // The text lasts as long as the reader.
  std::string_view Text() {
    return Expect(!texts_.empty()) ? PopFront(texts_) : std::string_view();
  }

  int64_t NumberUpTo(int64_t most) {
    const int64_t number = Number();
    return Expect(number >= 0 && number <= most) ? number : 0;
  }

  template <typename Enum>
  Enum EnumUpTo(Enum last) {
    return static_cast<Enum>(NumberUpTo(static_cast<int64_t>(last)));
  }

  // The length of a list. Each item has at least one field, which bounds what a peer can claim.
  int64_t Count() {
    return NumberUpTo(std::ssize(numbers_) + std::ssize(texts_) + std::ssize(parts_));
  }

  absl::Status Status() {
    const absl::StatusCode code = EnumUpTo(absl::StatusCode::kUnauthenticated);
    return code == absl::StatusCode::kOk ? absl::OkStatus()
                                         : absl::Status(code, std::string(Text()));
  }

  // Marks the message as malformed unless the condition holds. Returns valid().
  bool Expect(bool condition) {
    valid_ = valid_ && condition;
    return valid_;
  }
  bool valid() const { return valid_; }

  // The result, if the message was well formed and has been read to its end.
  template <typename T>
  absl::StatusOr<T> Finish(T result) const {
    if (valid_ && numbers_.empty() && texts_.empty() && parts_.empty()) return result;
    return InvalidArgument("a message between a pool and its worker is malformed");
  }

 private:
  static bool IsTensorOf(const Value& value, DType dtype) {
    return value.is_tensor() && value.tensor().dtype() == dtype;
  }

  template <typename T>
  static T& PopFront(std::span<T>& items) {
    T& first = items.front();
    items = items.subspan(1);
    return first;
  }

  std::vector<Value> elements_;
  // What is yet to be read of those elements.
  std::span<const int64_t> numbers_;
  std::span<const std::string> texts_;
  std::span<Value> parts_;
  bool valid_;
};

}  // namespace muster::internal
