#include "muster/base/text.h"

#include <array>
#include <charconv>

#include "muster/base/support/escape.h"

namespace muster {
namespace {

template <typename Number>
void AppendChars(Number number, std::string& out) {
  std::array<char, 32> buffer{};
  out.append(buffer.data(), std::to_chars(buffer.begin(), buffer.end(), number).ptr);
}

}  // namespace

void TextPiece::AppendCString(const void* text, std::string& out) {
  out += static_cast<const char*>(text);
}
void TextPiece::AppendNumber(int64_t number, std::string& out) { AppendChars(number, out); }
void TextPiece::AppendNumber(uint64_t number, std::string& out) { AppendChars(number, out); }
void TextPiece::AppendNumber(double number, std::string& out) { AppendChars(number, out); }
void TextPiece::AppendNumber(float number, std::string& out) { AppendChars(number, out); }

std::string ConcatPieces(std::initializer_list<TextPiece> pieces) {
  std::string out;
  for (const TextPiece& piece : pieces) piece.AppendTo(out);
  return out;
}

std::string Quote(std::string_view text) {
  constexpr size_t kLongest = 200;
  return Concat("'", internal::EscapeForOneLine(text.substr(0, kLongest)),
                text.size() > kLongest ? "...'" : "'");
}

}  // namespace muster
