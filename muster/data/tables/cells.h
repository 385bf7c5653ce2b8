// What the text in a table's cell means.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "re2/re2.h"

namespace muster::internal {

inline bool Matches(std::string_view text, const RE2& pattern) {
  return RE2::FullMatch({text.data(), text.size()}, pattern);
}

// One spelling for all that a reader takes for the same name, however it is spaced and whichever
// way its accents are stored.
std::string Fold(std::string_view text, bool match_case = false);

// Whether it is empty, or what programs write for no value, such as "NA" or "#DIV/0!".
bool MeansMissing(std::string_view cell);

// The same in a column of texts, where "none" and "-" are ordinary answers.
bool MeansMissingText(std::string_view cell);

// A finite number whose decimal mark is '.' or ','. It may have groups of thousands, a currency or
// a percent sign, and the minus of a typesetter or an accountant.
std::optional<double> ParseNumber(std::string_view cell, char decimal_mark);

// The same with either mark, a point first.
std::optional<double> ParseNumber(std::string_view cell);

// The currency or percent sign of a cell that ParseNumber reads, or an empty text.
std::string_view SymbolOf(std::string_view number);

// A number with a unit, such as "181 mm", "37.5°C" or "CHF 12". It borrows the cell.
struct Quantity {
  static std::optional<Quantity> Parse(std::string_view cell);

  std::string_view number;
  std::string_view unit;
  // False for a word that we do not know as a unit, as in "3 rooms", but also in "1 Yes".
  bool is_known_unit = false;
};

// Whether it is a date or a time of day, in any common notation.
bool IsDateOrTime(std::string_view cell);

// Whether it consists of numbers, signs and perhaps a unit, as "120/80", "<0.5" and "pH 7.2" do.
// A range such as "20-29" names a group, and does not count.
bool IsMadeOfNumbers(std::string_view cell);

}  // namespace muster::internal
