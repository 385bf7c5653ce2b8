#include "muster/learning/internal/cells.h"

#include <unicode/bytestream.h>
#include <unicode/ucnv.h>
#include <unicode/ustring.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>

#include <unicode/normalizer2.h>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "muster/base/status.h"

namespace muster::internal {
namespace {

constexpr std::string_view kUtf8Mark = "\uFEFF";
// ICU counts in 32 bits, and a byte may become three.
constexpr size_t kLongestForIcu = std::numeric_limits<int32_t>::max() / 4;

bool IsAscii(std::string_view text) {
  return std::ranges::all_of(text, [](char c) { return absl::ascii_isascii(c); });
}

bool IsDigit(char c) { return c >= '0' && c <= '9'; }

bool IsUtf8(std::string_view text) {
  UErrorCode error = U_ZERO_ERROR;
  u_strFromUTF8(nullptr, 0, nullptr, text.data(), static_cast<int32_t>(text.size()), &error);
  return error != U_INVALID_CHAR_FOUND;
}

std::optional<double> ParsePlain(std::string_view text) {
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size() || !std::isfinite(number)) return {};
  return number;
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

}  // namespace

absl::StatusOr<std::string> ToUtf8(std::string bytes) {
  if (bytes.starts_with(kUtf8Mark)) bytes.erase(0, kUtf8Mark.size());
  if (bytes.size() > kLongestForIcu) return bytes;
  const auto size = static_cast<int32_t>(bytes.size());
  UErrorCode error = U_ZERO_ERROR;
  int32_t mark = 0;
  const char* encoding = ucnv_detectUnicodeSignature(bytes.data(), size, &mark, &error);
  if (encoding == nullptr && IsUtf8(bytes)) return bytes;
  if (encoding == nullptr) encoding = "windows-1252";
  std::string text(3 * bytes.size() + 1, '\0');
  const int32_t length = ucnv_convert("UTF-8", encoding, text.data(), 3 * size + 1,
                                      bytes.data() + mark, size - mark, &error);
  if (U_FAILURE(error)) return InvalidArgument("it is not valid ", encoding);
  text.resize(length);
  return text;
}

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
  static constexpr std::array kWords = {"",    "?",    "-",    "--",    ".",    "na",
                                        "n/a", "n.a.", "<na>", "nan",   "-nan", "null",
                                        "\\n", "#n/a", "none", "#name?"};
  const auto is_cell = [&](const char* word) { return absl::EqualsIgnoreCase(ToAbsl(cell), word); };
  return (cell.starts_with('#') && cell.ends_with('!')) || std::ranges::any_of(kWords, is_cell);
}

std::optional<double> ParseNumber(std::string_view cell, char decimal_mark) {
  if (decimal_mark == '.' || cell.find('.') == std::string_view::npos) {
    if (const std::optional<double> plain = ParsePlain(cell)) return plain;
  }
  if (std::ranges::none_of(cell, IsDigit)) return {};
  std::string ascii;
  if (!IsAscii(cell)) {
    ascii = absl::StrReplaceAll(ToAbsl(cell), {{"\u2212", "-"},
                                               {"\u00A0", " "},
                                               {"\u202F", " "},
                                               {"\u2019", "'"},
                                               {"€", "$"},
                                               {"£", "$"},
                                               {"¥", "$"}});
    cell = FromAbsl(absl::StripAsciiWhitespace(ascii));
  }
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

}  // namespace muster::internal
