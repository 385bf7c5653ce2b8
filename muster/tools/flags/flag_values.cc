#include "muster/tools/flags/flag_values.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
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

}  // namespace muster::internal
