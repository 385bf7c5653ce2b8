#include "muster/base/support/escape.h"

#include <algorithm>
#include <cstdint>

#include <nlohmann/json.hpp>
#include <unicode/utf8.h>

#include "absl/strings/str_format.h"

namespace muster::internal {

std::string EscapeForOneLine(std::string_view text) {
  std::string out;
  while (!text.empty()) {
    // ICU counts in 32 bits, so it is shown one character's worth at a time.
    const auto available = static_cast<int32_t>(std::min<size_t>(text.size(), U8_MAX_LENGTH));
    int32_t length = 0;
    UChar32 code = 0;  // Negative for bytes that are not UTF-8.
    U8_NEXT(text.data(), length, available, code);
    const bool is_printable = (code >= 0x20 && code < 0x7F) || code >= 0xA0;
    if (is_printable) {
      out += text.substr(0, length);
    } else {
      for (const uint8_t byte : text.substr(0, length))
        absl::StrAppendFormat(&out, "\\x%02x", byte);
    }
    text.remove_prefix(length);
  }
  return out;
}

std::string JsonString(std::string_view text) {
  return nlohmann::json(EscapeForOneLine(text)).dump();
}

}  // namespace muster::internal
