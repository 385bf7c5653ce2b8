#include "muster/data/tables/cells.h"

#include <unicode/bytestream.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>

#include <unicode/normalizer2.h>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "muster/base/text.h"

namespace muster::internal {
namespace {

// ICU counts in 32 bits, and a byte may become three.
constexpr size_t kLongestForIcu = std::numeric_limits<int32_t>::max() / 4;

bool IsAscii(std::string_view text) {
  return std::ranges::all_of(text, [](char c) { return absl::ascii_isascii(c); });
}

bool IsDigit(char c) { return c >= '0' && c <= '9'; }

std::optional<double> ParsePlain(std::string_view text) {
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size() || !std::isfinite(number)) return {};
  return number;
}

// Unicode's own normalisation would also turn "5²" into "52".
std::string ToAsciiNumber(std::string_view text) {
  static constexpr std::array<std::pair<absl::string_view, absl::string_view>, 20> kReplacements = {
      {{"\u2212", "-"}, {"\u00A0", " "}, {"\u202F", " "}, {"\u2019", "'"}, {"€", "$"},
       {"£", "$"},      {"¥", "$"},      {"－", "-"},     {"．", "."},     {"，", ","},
       {"０", "0"},     {"１", "1"},     {"２", "2"},     {"３", "3"},     {"４", "4"},
       {"５", "5"},     {"６", "6"},     {"７", "7"},     {"８", "8"},     {"９", "9"}}};
  return absl::StrReplaceAll(ToAbsl(text), kReplacements);
}

// Takes what stands around the digits off `text`, and gives the factor that it means.
double TakeSigns(std::string_view& text) {
  const auto take = [&](std::string_view before, std::string_view after) {
    if (text.size() <= before.size() + after.size() || !text.starts_with(before) ||
        !text.ends_with(after)) {
      return false;
    }
    text = FromAbsl(absl::StripAsciiWhitespace(
        ToAbsl(text.substr(before.size(), text.size() - before.size() - after.size()))));
    return true;
  };
  const bool currency = take("$", "") || take("", "$");
  const bool negative = take("-", "") || take("(", ")") || take("", "-");
  if (!negative) take("+", "");
  const bool percent = !currency && !take("$", "") && take("", "%");
  return (negative ? -1 : 1) * (percent ? 0.01 : 1);
}

// The digits in C's notation, if any marks among them separate thousands.
std::optional<std::string> Ungroup(std::string_view text, char decimal_mark) {
  const std::string_view group_marks = decimal_mark == '.' ? ", '" : ". '";
  const auto take_digits = [&] {
    const std::string_view digits(text.begin(), std::ranges::find_if_not(text, IsDigit));
    text.remove_prefix(digits.size());
    return digits;
  };
  std::string plain(take_digits());
  if (!text.empty() && group_marks.find(text[0]) != std::string_view::npos) {
    if (plain.empty() || plain.size() > 3 || plain[0] == '0') return {};
    for (const char mark = text[0]; text.starts_with(mark);) {
      text.remove_prefix(1);
      const std::string_view group = take_digits();
      if (group.size() != 3) return {};
      plain += group;
    }
    if (!text.empty() && text[0] != decimal_mark) return {};
  }
  if (text.starts_with(decimal_mark)) {
    plain += '.';
    text.remove_prefix(1);
  }
  if (plain.empty()) return {};
  return plain.append(text);
}

constexpr std::string_view kCurrency =
    R"(\p{Sc}|[A-Z]{1,2}\$|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|BRL|SEK|NOK|DKK|PLN|kr\.?|Rs\.?|zł)";

// Whether it is a common unit, or has a character that only units have.
bool IsKnownUnit(std::string_view unit) {
  static const RE2 kUnit(Concat(
      kCurrency, R"(|[°º℃℉‰µμ"'′″].*|\pL*/\pL.*|[ghlmstLVW]|)",
      R"((?i:[cdkmn]m[23²³]?|m[23²³]|[kmnu]g|mcg|[cdm]l|[mn]s|[kmg]?hz|[kmgt]i?b|[km]?wh|[km][vw]|)",
      R"([hkm]?pa|mm ?hg|fl oz|sq (ft|m)|m?mol|k?cal|kj|bpm|rpm|ppm|mph|kph|psi|db|iu|ft|in|mi|oz|px|)",
      R"((lb|sec|second|min|minute|hr|hour|day|wk|week|month|yr|year|mile|gram|meter|metre)s?))"));
  return Matches(unit, kUnit);
}

}  // namespace

std::string Fold(std::string_view text, bool match_case) {
  std::string folded;
  if (IsAscii(text) || text.size() > kLongestForIcu) {
    folded = text;
    if (!match_case) absl::AsciiStrToLower(&folded);
  } else {
    UErrorCode error = U_ZERO_ERROR;
    const icu::Normalizer2* const form = match_case
                                             ? icu::Normalizer2::getNFKCInstance(error)
                                             : icu::Normalizer2::getNFKCCasefoldInstance(error);
    icu::StringByteSink<std::string> sink(&folded);
    const icu::StringPiece piece(text.data(), static_cast<int32_t>(text.size()));
    if (U_SUCCESS(error)) form->normalizeUTF8(0, piece, sink, nullptr, error);
    if (U_FAILURE(error)) folded = text;
  }
  std::ranges::replace_if(folded, [](char c) { return absl::ascii_iscntrl(c); }, ' ');
  absl::RemoveExtraAsciiWhitespace(&folded);
  return folded;
}

bool MeansMissing(std::string_view cell) {
  static constexpr std::array kWords = {"",    "?",    "-",    "--",     ".",    "na",
                                        "n/a", "n.a.", "<na>", "nan",    "-nan", "null",
                                        "\\n", "#n/a", "none", "#name?", "nat"};
  const auto is_cell = [&](const char* word) { return absl::EqualsIgnoreCase(ToAbsl(cell), word); };
  return (cell.starts_with('#') && cell.ends_with('!')) || std::ranges::any_of(kWords, is_cell);
}

bool MeansMissingText(std::string_view cell) {
  return MeansMissing(cell) && cell != "-" && !absl::EqualsIgnoreCase(ToAbsl(cell), "none");
}

std::optional<double> ParseNumber(std::string_view cell, char decimal_mark) {
  if (decimal_mark == '.' || cell.find('.') == std::string_view::npos) {
    if (const std::optional<double> plain = ParsePlain(cell)) return plain;
  }
  std::string ascii;
  if (!IsAscii(cell)) {
    ascii = ToAsciiNumber(cell);
    cell = FromAbsl(absl::StripAsciiWhitespace(ascii));
  }
  if (std::ranges::none_of(cell, IsDigit)) return {};
  const double factor = TakeSigns(cell);
  const std::optional<std::string> digits = Ungroup(cell, decimal_mark);
  const std::optional<double> number = digits ? ParsePlain(*digits) : std::nullopt;
  if (!number) return {};
  return *number * factor;
}

std::optional<double> ParseNumber(std::string_view cell) {
  const std::optional<double> with_point = ParseNumber(cell, '.');
  return with_point ? with_point : ParseNumber(cell, ',');
}

std::string_view SymbolOf(std::string_view number) {
  if (number.empty() || (IsDigit(number.front()) && IsDigit(number.back()))) return {};
  for (const std::string_view symbol : {"%", "$", "€", "£", "¥"}) {
    if (number.find(symbol) != std::string_view::npos) return symbol;
  }
  return {};
}

std::optional<Quantity> Quantity::Parse(std::string_view cell) {
  constexpr std::string_view kNumber = R"(([-+−]?[.,]?\d(?:[\d.,'\pZ]*\d)?(?:[eE][-+]?\d+)?))";
  static const RE2 kUnitAfter(Concat(kNumber, R"((\pZ*)([^\d\pZ.,+-][^\d]{0,30}[23]?))"));
  static const RE2 kCurrencyBefore(Concat("(", kCurrency, R"()\pZ*)", kNumber));
  const re2::StringPiece text(cell.data(), cell.size());
  re2::StringPiece number;
  re2::StringPiece space;
  re2::StringPiece unit;
  if (!RE2::FullMatch(text, kUnitAfter, &number, &space, &unit) &&
      !RE2::FullMatch(text, kCurrencyBefore, &unit, &number)) {
    return {};
  }
  Quantity quantity{{number.data(), number.size()}, {unit.data(), unit.size()}};
  quantity.is_known_unit = IsKnownUnit(quantity.unit);
  // Other letters that touch the number make a code, as in "4WD" and "1st".
  if (!ParseNumber(quantity.number) || (!quantity.is_known_unit && space.empty())) return {};
  return quantity;
}

bool IsDateOrTime(std::string_view cell) {
  constexpr std::string_view kMonth =
      "(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|"
      "oct(ober)?|nov(ember)?|dec(ember)?)";
  constexpr std::string_view kYear = R"((19|20)\d\d)";
  static const std::array<std::string, 10> kDates = {
      R"(\d{4}[-/.年] ?\d\d?[-/.月] ?\d\d?日?)",                          // 2024-01-31
      R"(\d\d?[-/.] ?\d\d?[-/.] ?(\d\d|\d{4}))",                          // 31.1.2024, 1/31/24
      Concat(kYear, R"((0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01]))"),           // 20240131
      Concat(kYear, R"(([-/](0[1-9]|1[0-2])|[- ]?[qw]\d\d?))"),           // 2024-01, 2024-Q1
      Concat("((0?[1-9]|1[0-2])[-/]|q[1-4][-/ ])", kYear),                // 1/2024, Q1 2024
      Concat(R"(\d\d?(st|nd|rd|th)?[-/. ]*)", kMonth, R"([-/., ]*\d*)"),  // 31-Jan-24
      Concat(kMonth, R"([-/. ]+\d+(st|nd|rd|th)?(,? \d+)?)"),             // January 31, 2024
      Concat(R"(\d\d?\.? (de )?\pL+\.? (de )?)", kYear),                  // 31. Januar 2024
      R"(\d\d?:\d\d(:\d\d([.,]\d+)?)?z?)",                                // 13:45:10
      R"(\d\d?(:\d\d)* ?[ap]\.?m\.?)"};                                   // 1:45 pm
  // A weekday may come before, and a time after.
  static const RE2 kPattern(Concat(R"((?i)((mon|tue|wed|thu|fri|sat|sun)\pL*,? )?()",
                                   Join(kDates, "|"), R"()((t|,? |_)\d\d?[:\d].*)?)"));
  return Matches(cell, kPattern);
}

bool IsMadeOfNumbers(std::string_view cell) {
  static const RE2 kRange(R"([(\[]\d[\d.]*, ?\d[\d.]*\]|\d[\d.,]* ?(-|–|to) ?\d[\d.,]*[^\d]*)");
  static const RE2 kNumbers(
      R"([^\pL\d]{0,4}\d+(([^\pL\d]+|\pZ*\pL{1,4}\pZ+|[eh])\d+)*[^\d]{0,32}[23]?|)"
      R"(\pL{1,8}[ =:]+\d+[.,]\d+|PT\d[\dHMS.]*)");
  return Matches(cell, kNumbers) && !Matches(cell, kRange);
}

}  // namespace muster::internal
