// Builds short texts, such as error messages, from mixed pieces.
#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

#include "absl/strings/string_view.h"

namespace muster {

// One argument of Concat: a string, a number, or anything that has a ToString method or a ToString
// function in its namespace. It borrows the argument, and formats it out of line.
class TextPiece {
 public:
  TextPiece(const char* text) : object_(text), append_(&AppendCString) {}

  template <typename T>
    requires(!std::convertible_to<const T&, const char*>)
  TextPiece(const T& object) : object_(&object), append_(&AppendObject<T>) {}

  void AppendTo(std::string& out) const { append_(object_, out); }

 private:
  static void AppendCString(const void* text, std::string& out);
  static void AppendNumber(int64_t number, std::string& out);
  static void AppendNumber(uint64_t number, std::string& out);
  static void AppendNumber(double number, std::string& out);
  static void AppendNumber(float number, std::string& out);

  template <typename T>
  static void AppendObject(const void* pointer, std::string& out) {
    const T& object = *static_cast<const T*>(pointer);
    if constexpr (std::same_as<T, bool>) {
      out += object ? "true" : "false";
    } else if constexpr (std::same_as<T, char>) {
      out += object;
    } else if constexpr (std::signed_integral<T>) {
      AppendNumber(static_cast<int64_t>(object), out);
    } else if constexpr (std::unsigned_integral<T>) {
      AppendNumber(static_cast<uint64_t>(object), out);
    } else if constexpr (std::floating_point<T>) {
      AppendNumber(object, out);
    } else if constexpr (std::convertible_to<T, std::string_view> ||
                         std::same_as<T, absl::string_view>) {
      out.append(object.data(), object.size());
    } else if constexpr (requires { object.ToString(); }) {
      out += object.ToString();
    } else {
      out += ToString(object);
    }
  }

  const void* object_;
  void (*append_)(const void*, std::string&);
};

std::string ConcatPieces(std::initializer_list<TextPiece> pieces);

// Concat("shape ", shape, " has ", 3, " axes"). Floats take the shortest form that reads back.
template <typename... Pieces>
std::string Concat(const Pieces&... pieces) {
  return ConcatPieces({TextPiece(pieces)...});
}

// The elements of `range`, formatted as by Concat, with `separator` between them.
template <typename Range>
std::string Join(const Range& range, std::string_view separator) {
  std::string out;
  bool first = true;
  for (const auto& element : range) {
    if (!first) out += separator;
    first = false;
    TextPiece(element).AppendTo(out);
  }
  return out;
}

// Someone else's text, made fit for a one-line message: in single quotes, with control characters
// and invalid UTF-8 escaped, and cut after 200 bytes.
std::string Quote(std::string_view text);

// Abseil's string_view is a type of its own in the builds that Debian ships.
inline absl::string_view ToAbsl(std::string_view text) { return {text.data(), text.size()}; }
inline std::string_view FromAbsl(absl::string_view text) { return {text.data(), text.size()}; }

}  // namespace muster
