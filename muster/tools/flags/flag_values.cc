#include "muster/tools/flags/flag_values.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "muster/base/status.h"
#include "muster/base/text.h"

namespace muster::internal {

std::vector<std::string> SplitList(std::string_view list) {
  std::vector<std::string> items;
  for (const absl::string_view item : absl::StrSplit(ToAbsl(list), ',', absl::SkipWhitespace())) {
    items.emplace_back(absl::StripAsciiWhitespace(item));
  }
  return items;
}

std::string WithPort(std::string_view host, int64_t port) {
  const bool bare_ipv6 = std::ranges::count(host, ':') > 1 && !host.starts_with('[');
  return bare_ipv6 ? Concat("[", host, "]:", port) : Concat(host, ":", port);
}

absl::StatusOr<int64_t> ParseBytes(std::string_view flag, const std::string& text) {
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  std::string unit = absl::AsciiStrToLower(absl::StripAsciiWhitespace(end));
  if (unit.ends_with('b')) unit.pop_back();
  if (unit.size() == 2 && unit.ends_with('i')) unit.pop_back();
  const size_t power = unit.empty() ? 0 : std::string_view("kmgt").find(unit[0]) + 1;
  const double bytes = std::ldexp(number, static_cast<int>(10 * power));
  if (error == std::errc() && unit.size() <= 1 && (unit.empty() || power > 0) && bytes >= 1 &&
      bytes < 0x1p60) {
    return static_cast<int64_t>(bytes);
  }
  return InvalidArgument(flag, " takes a size such as 512M or 4G, not ", Quote(text));
}

}  // namespace muster::internal
