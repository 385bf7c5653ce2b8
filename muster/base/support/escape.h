#pragma once

#include <string>
#include <string_view>

namespace muster::internal {

// Writes control characters, and bytes that are not valid UTF-8, as \xNN. The result is valid UTF-8
// and cannot break a line or drive a terminal.
std::string EscapeForOneLine(std::string_view text);

// The same text as a JSON string, with its quotes.
std::string JsonString(std::string_view text);

}  // namespace muster::internal
