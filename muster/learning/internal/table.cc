#include "muster/learning/internal/table.h"

#include <cmath>
#include <limits>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "muster/base/status.h"
#include "muster/learning/internal/cells.h"
#include "muster/values/internal/dispatch.h"

namespace muster::internal {
namespace {

// Equal for spellings of one category, and ordered as categories are.
std::pair<double, std::string> SortKey(std::string_view spelling, bool match_case) {
  constexpr double kLargestExact = 9e15;
  std::string text = Fold(spelling, match_case);
  const std::optional<double> number = ParseNumber(text);
  if (!number) {
    if (text.size() > 1 && text.ends_with('.')) text.pop_back();
    return {std::numeric_limits<double>::infinity(), std::move(text)};
  }
  // Bare digits may be a code, in which leading zeros count.
  const bool bare = std::ranges::all_of(text, [](char c) { return absl::ascii_isdigit(c); });
  if (!bare && *number == std::trunc(*number) && std::abs(*number) < kLargestExact) {
    text = Concat(static_cast<int64_t>(*number));
  }
  return {*number, std::move(text)};
}

std::string ListNames(std::span<const std::string> names) {
  constexpr size_t kShown = 12;
  std::vector<std::string> quoted;
  for (const std::string& name : names.first(std::min(names.size(), kShown)))
    quoted.push_back(Quote(name));
  return Join(quoted, ", ") + (names.size() > kShown ? Concat(" ... ", Quote(names.back())) : "");
}

std::vector<size_t> FindAll(std::span<const std::string> names,
                            absl::FunctionRef<bool(const std::string&)> matches) {
  std::vector<size_t> found;
  for (size_t i = 0; i < names.size(); ++i) {
    if (matches(names[i])) found.push_back(i);
  }
  return found;
}

absl::StatusOr<size_t> FindColumn(std::span<const std::string> names, const std::string& wanted,
                                  std::string_view flag, bool numbered) {
  std::vector<size_t> found = FindAll(names, [&](const auto& name) { return name == wanted; });
  if (found.empty()) {
    found = FindAll(names, [&](const auto& name) { return Fold(name) == Fold(wanted); });
  }
  if (found.size() == 1) return found[0];
  if (found.size() > 1) {
    return InvalidArgument("columns ", found[0] + 1, " and ", found[1] + 1, " are both called ",
                           Quote(wanted), "; give ", flag, " a number");
  }
  size_t number = 0;
  if (numbered && absl::SimpleAtoi(wanted, &number) && number >= 1 && number <= names.size()) {
    return number - 1;
  }
  return InvalidArgument("there is no column ", Quote(wanted), " for ", flag, "; the columns are ",
                         ListNames(names));
}

}  // namespace

std::string DataTable::Where(int64_t row, const DataColumn& column, int64_t position) const {
  if (!lines.empty()) return Concat("row ", lines[row], ", column ", Quote(column.name));
  const int64_t first_test = num_rows() - test_rows;
  return Concat("row ", row < first_test ? row : row - first_test,
                column.values.rank() > 1 ? Concat(", column ", position) : "", " (from 0) of ",
                Quote(row < first_test ? column.name : column.test_name));
}

Numbers::Numbers(const Tensor& tensor) : bytes_(tensor.bytes()) {
  Dispatch(kReals | kBools, tensor.dtype(), [&]<typename T>() {
    read_ = [](const std::byte* bytes, int64_t index) {
      using Wide = std::conditional_t<kIsNarrowFloat<T>, float, double>;
      return double{static_cast<Wide>(reinterpret_cast<const T*>(bytes)[index])};
    };
  }).IgnoreError();
}

void CategoryBuilder::Add(std::string_view text) {
  const auto [entry, is_new] =
      index_of_spelling_.try_emplace(ToAbsl(text), static_cast<int32_t>(spellings_.size()));
  if (is_new) spellings_.emplace_back(text);
  rows_.push_back(entry->second);
}

DataColumn CategoryBuilder::Finish(std::string name, bool match_case,
                                   std::vector<std::string>& notes) const {
  std::map<std::pair<double, std::string>, std::vector<size_t>> groups;
  for (size_t i = 0; i < spellings_.size(); ++i) {
    auto key = SortKey(spellings_[i], match_case);
    if (!key.second.empty()) groups[std::move(key)].push_back(i);
  }
  std::vector<std::string> categories;
  std::vector<int32_t> category_of(spellings_.size(), DataColumn::kNoCategory);
  bool noted = false;
  for (const auto& [key, group] : groups) {
    const std::string& first = spellings_[group[0]];
    for (const size_t spelling : group) {
      category_of[spelling] = static_cast<int32_t>(categories.size());
      if (noted || SortKey(first, true) == SortKey(spellings_[spelling], true)) continue;
      noted = true;
      notes.push_back(Concat("in the column ", Quote(name), ", ", Quote(first), " and ",
                             Quote(spellings_[spelling]),
                             " count as one; --match-case would tell them apart"));
    }
    categories.push_back(std::isfinite(key.first) ? key.second : first);
  }
  Tensor codes = Tensor::Vector<int32_t>(rows_);
  for (int32_t& code : codes.mutable_values<int32_t>()) code = category_of[code];
  return {std::move(name), std::move(codes), std::move(categories)};
}

bool IsUsualLabelName(std::string_view name) {
  return name == "label" || name == "labels" || name == "target" || name == "targets" ||
         name == "class";
}

absl::StatusOr<Roles> Roles::Assign(std::span<const std::string> names, const TableOptions& options,
                                    bool numbered) {
  Roles roles{std::vector(names.size(), Role::kFeature), std::vector(names.size(), false)};
  const auto give = [&](const std::string& name, std::string_view flag, Role role) -> absl::Status {
    MUSTER_ASSIGN_OR_RETURN(const size_t column, FindColumn(names, name, flag, numbered));
    if (roles.of[column] != Role::kFeature && roles.of[column] != role) {
      return InvalidArgument("the column ", Quote(name), " for ", flag, " already has another use");
    }
    roles.of[column] = role;
    if (role == Role::kLabel) roles.label = column;
    return absl::OkStatus();
  };
  if (!options.label_column.empty()) {
    MUSTER_RETURN_IF_ERROR(give(options.label_column, "--label-column", Role::kLabel));
  }
  if (!options.client_column.empty()) {
    MUSTER_RETURN_IF_ERROR(give(options.client_column, "--client-column", Role::kClient));
  }
  for (const std::string& name : options.ignore_columns) {
    MUSTER_RETURN_IF_ERROR(give(name, "--ignore-columns", Role::kIgnored));
  }
  for (const std::string& name : options.category_columns) {
    MUSTER_ASSIGN_OR_RETURN(const size_t column,
                            FindColumn(names, name, "--category-columns", numbered));
    roles.declared[column] = true;
  }
  if (roles.label) return roles;

  const auto is_free = [&](const std::string& name) {
    return roles.of[&name - names.data()] == Role::kFeature;
  };
  std::vector<size_t> usual = FindAll(
      names, [&](const auto& name) { return is_free(name) && IsUsualLabelName(Fold(name)); });
  if (usual.empty()) {
    usual = FindAll(names, [&](const auto& name) { return is_free(name) && Fold(name) == "y"; });
  }
  if (usual.size() > 1) {
    return InvalidArgument("both ", Quote(names[usual[0]]), " and ", Quote(names[usual[1]]),
                           " could be the labels; choose with --label-column");
  }
  if (usual.size() == 1) roles.of[roles.label.emplace(usual[0])] = Role::kLabel;
  return roles;
}

absl::Status Roles::TakeLastAsLabel(absl::FunctionRef<bool(size_t)> fits) {
  for (size_t column = of.size(); column-- > 0;) {
    if (of[column] != Role::kFeature || !fits(column)) continue;
    of[label.emplace(column)] = Role::kLabel;
    return absl::OkStatus();
  }
  return InvalidArgument("no column could be the labels; name one with --label-column");
}

absl::StatusOr<DataTable> ParseTable(std::string bytes, const TableOptions& options) {
  if (bytes.starts_with("PK\3\4") || bytes.starts_with("PK\5\6")) {
    MUSTER_ASSIGN_OR_RETURN(const auto arrays, DecodeNpz(std::exchange(bytes, {}), kMaxTableBytes));
    return TableOfArrays(arrays, options);
  }
  if (bytes.starts_with("\x93NUMPY")) {
    return InvalidArgument("it holds one array; write numpy.savez(path, x=features, y=labels)");
  }
  return ParseCsvTable(std::move(bytes), options);
}

}  // namespace muster::internal
