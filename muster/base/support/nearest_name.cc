#include "muster/base/support/nearest_name.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "muster/base/text.h"

namespace muster::internal {
namespace {

std::string Normalized(std::string_view name) {
  name.remove_prefix(std::min(name.find_first_not_of('-'), name.size()));
  return absl::AsciiStrToLower(ToAbsl(name));
}

// The fewest insertions, deletions and substitutions that turn one text into the other.
size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t substituted = diagonal + (letter == b[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({substituted, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

// "lr" for "learning-rate".
std::string Initials(std::string_view name) {
  std::string initials;
  for (size_t i = 0; i < name.size(); ++i) {
    if (i == 0 || name[i - 1] == '-' || name[i - 1] == '_') initials += name[i];
  }
  return initials;
}

// Lower is nearer. An abbreviation counts as nearer than two typing errors.
std::optional<size_t> Distance(std::string_view given, std::string_view name) {
  const bool abbreviates = given.size() > 1 && (name.starts_with(given) || given == Initials(name));
  if (abbreviates) return given == name ? 0 : 1;
  const size_t most_errors = std::max<size_t>(2, name.size() / 3);
  if (given.size() > name.size() + most_errors) return std::nullopt;
  const size_t errors = EditDistance(given, name);
  if (errors > most_errors || errors >= given.size()) return std::nullopt;
  return errors;
}

}  // namespace

std::string NearestName(std::string_view given, std::span<const std::string> names) {
  const std::string wanted = Normalized(given);
  std::string nearest;
  std::optional<size_t> least;
  for (const std::string& name : names) {
    const std::optional<size_t> distance = Distance(wanted, Normalized(name));
    if (distance && (!least || *distance < *least)) {
      least = distance;
      nearest = name;
    }
  }
  return nearest;
}

}  // namespace muster::internal
