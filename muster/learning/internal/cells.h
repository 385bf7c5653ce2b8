// What the text in a table's cell means.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace muster::internal {

// A text file as UTF-8, without its byte-order mark. Without a mark it is UTF-8 or Windows-1252.
absl::StatusOr<std::string> ToUtf8(std::string bytes);

// One spelling for all that a reader takes for the same name, however it is spaced and whichever
// way its accents are stored.
std::string Fold(std::string_view text, bool match_case = false);

// Whether it is empty, or what programs write for no number, such as "NA" or "#DIV/0!".
bool MeansMissing(std::string_view cell);

// A finite number whose decimal mark is '.' or ','. It may have groups of thousands, a currency or
// a percent sign, and the minus of a typesetter or an accountant.
std::optional<double> ParseNumber(std::string_view cell, char decimal_mark);

// The same with either mark, a point first.
std::optional<double> ParseNumber(std::string_view cell);

}  // namespace muster::internal
