// Judges a table's values, whichever format they came from.
#include <algorithm>
#include <cmath>

#include "muster/base/status.h"
#include "muster/learning/internal/cells.h"
#include "muster/learning/internal/table.h"

namespace muster::internal {
namespace {

using Missing = TableOptions::Missing;

// A column of names becomes a feature for each, unless there are more than this...
constexpr int64_t kMaxCategories = 1000;
// ...or more than this, with under two rows each.
constexpr int64_t kFewCategories = 10;
// Squares of such numbers can still be summed.
constexpr double kLargestNumber = 1e140;

bool NearlyAllDiffer(const DataColumn& column) {
  const int64_t count = std::ssize(*column.categories);
  return count > kFewCategories && 2 * count > column.values.size();
}

// Such a column gives the label away in a file that is sorted by it. Its name must say so; without
// one, it must count by ones from 0 or 1.
bool NumbersTheRows(const DataColumn& column) {
  const std::string name = Fold(column.name);
  const bool named_so =
      name.ends_with("id") || name == "index" || name == "row" || name.starts_with("unnamed");
  const int64_t rows = column.values.size();
  if (column.values.rank() != 1) return false;
  const Numbers values(column.values);
  const double first = values[0];
  const double last = values[rows - 1];
  const bool counts = name.starts_with("column ") && rows > kFewCategories &&
                      std::min(first, last) <= 1 &&
                      std::abs(last - first) == static_cast<double>(rows - 1);
  if (!named_so && !counts) return false;
  for (int64_t row = 1; row < rows; ++row) {
    const bool goes_on =
        first < last ? values[row] > values[row - 1] : values[row] < values[row - 1];
    if (!goes_on || values[row] != std::trunc(values[row])) return false;
  }
  return true;
}

std::optional<std::string> ReasonToLeaveOut(const DataColumn& column) {
  if (column.declared) return {};
  if (!column.categories) {
    return NumbersTheRows(column) ? std::optional<std::string>("it numbers the rows")
                                  : std::nullopt;
  }
  const int64_t count = std::ssize(*column.categories);
  const auto [least, greatest] = std::ranges::minmax(column.values.values<int32_t>());
  if (least == greatest) return "all its values are the same";
  if (count <= kMaxCategories && !NearlyAllDiffer(column)) return {};
  return Concat("it holds ", count, " different texts, such as ", Quote(column.categories->back()),
                "; --category-columns would keep it");
}

// Takes the names that stand for no label out of the classes.
void ClearMissingLabels(DataColumn& label) {
  std::vector<std::string> kept;
  std::vector<int32_t> new_code;
  for (std::string& name : *label.categories) {
    const bool missing = MeansMissing(name) && name != "-" && Fold(name) != "none";
    new_code.push_back(missing ? DataColumn::kNoCategory : static_cast<int32_t>(kept.size()));
    if (!missing) kept.push_back(std::move(name));
  }
  for (int32_t& code : label.values.mutable_values<int32_t>()) {
    if (code != DataColumn::kNoCategory) code = new_code[code];
  }
  label.categories = std::move(kept);
}

// Refuses labels that look like measurements, identifiers or slips.
absl::Status CheckLabelsAreClasses(const DataTable& table) {
  const DataColumn& label = table.label;
  const std::span<const int32_t> codes = label.values.values<int32_t>();
  std::vector<std::optional<double>> numbers;
  for (const std::string& name : *label.categories) numbers.push_back(ParseNumber(name));
  const int64_t numeric =
      std::ranges::count_if(codes, [&](int32_t code) { return code >= 0 && numbers[code]; });
  for (int64_t row = 0; 10 * numeric >= 9 * table.num_rows() && row < table.num_rows(); ++row) {
    if (codes[row] == DataColumn::kNoCategory) continue;
    const std::optional<double> number = numbers[codes[row]];
    if (number && *number == std::trunc(*number)) continue;
    return InvalidArgument(table.Where(row, label), ": the label ",
                           Quote((*label.categories)[codes[row]]),
                           " is not a whole number, so it does not look like a class; see "
                           "--label-column and --category-columns");
  }
  if (!NearlyAllDiffer(label)) return absl::OkStatus();
  return InvalidArgument("the column ", Quote(label.name), " has ", label.categories->size(),
                         " different values in ", table.num_rows(),
                         " rows, so they do not look like classes; see --label-column and "
                         "--category-columns");
}

absl::Status CheckClasses(DataTable& table, std::span<const int64_t> rows) {
  const DataColumn& label = table.label;
  const int32_t* const codes = label.values.data<int32_t>();
  std::vector<int64_t> counts(label.categories->size());
  for (const int64_t row : rows) ++counts[codes[row]];
  const int64_t present = std::ssize(counts) - std::ranges::count(counts, 0);
  if (present < 2 || std::ssize(counts) > Examples::kMaxClasses) {
    return InvalidArgument("training needs from 2 to ", Examples::kMaxClasses,
                           " classes, and the usable rows have ", present, " in the column ",
                           Quote(label.name));
  }
  const auto lone =
      std::ranges::find_if(rows, [&](int64_t row) { return counts[codes[row]] == 1; });
  if (lone != rows.end()) {
    table.notes.push_back(Concat(table.Where(*lone, label), ": no other row has the label ",
                                 Quote((*label.categories)[codes[*lone]])));
  }
  return absl::OkStatus();
}

// The missing values of a table.
struct Gaps {
  // Looks at the first `rows` of a column. Fails for a number that is too large.
  absl::Status Search(const DataTable& table, const DataColumn& column, int64_t rows, bool drop) {
    const Numbers values(column.values);
    const int64_t width = column.width();
    for (int64_t at = 0; at < rows * width; ++at) {
      const double value = values[at];
      if (column.categories ? value != DataColumn::kNoCategory
                            : std::abs(value) <= kLargestNumber) {
        continue;
      }
      const int64_t row = at / width;
      if (!column.categories && !std::isnan(value)) {
        return InvalidArgument(table.Where(row, column, at % width), ": ", value, " is too large");
      }
      if (count++ == 0 || row < first_row) {
        first_row = row;
        first = table.Where(row, column, at % width);
      }
      if (drop) dropped[row] = true;
    }
    return absl::OkStatus();
  }

  std::vector<bool> dropped;
  int64_t count = 0;
  int64_t first_row = 0;
  std::string first;
};

absl::StatusOr<std::vector<int64_t>> UsableRows(DataTable& table, Missing missing) {
  const int64_t size = table.num_rows();
  Gaps gaps{std::vector<bool>(size)};
  MUSTER_RETURN_IF_ERROR(gaps.Search(table, table.label, size, true));
  if (table.client) {
    MUSTER_RETURN_IF_ERROR(gaps.Search(table, *table.client, size - table.test_rows, true));
  }
  for (const DataColumn& column : table.features) {
    MUSTER_RETURN_IF_ERROR(gaps.Search(table, column, size, missing == Missing::kDrop));
  }
  if (gaps.count > 0 && missing == Missing::kError) {
    return InvalidArgument(gaps.first, ": the value is missing (empty, NaN, NA or the like)",
                           gaps.count > 1 ? Concat(", as are ", gaps.count - 1, " more") : "",
                           "; give --missing drop or --missing fill to go on");
  }
  std::vector<int64_t> rows;
  for (int64_t row = 0; row < size; ++row) {
    if (!gaps.dropped[row]) rows.push_back(row);
  }
  if (gaps.count > 0) {
    table.notes.push_back(Concat("missing values: ", gaps.count, ", the first in ", gaps.first,
                                 "; rows left out: ", size - std::ssize(rows)));
  }
  return rows;
}

}  // namespace

absl::StatusOr<std::vector<int64_t>> ScreenTable(DataTable& table, Missing missing) {
  std::erase_if(table.features, [&](const DataColumn& column) {
    const std::optional<std::string> reason = ReasonToLeaveOut(column);
    if (reason) {
      table.notes.push_back(Concat("the column ", Quote(column.name), " is left out: ", *reason));
    }
    return reason.has_value();
  });
  if (table.features.empty()) {
    return InvalidArgument("it has no features, beside the labels in ", Quote(table.label.name),
                           table.notes.empty() ? "" : "; " + table.notes.back());
  }
  if (!table.label.declared) {
    ClearMissingLabels(table.label);
    MUSTER_RETURN_IF_ERROR(CheckLabelsAreClasses(table));
  }
  MUSTER_ASSIGN_OR_RETURN(std::vector<int64_t> rows, UsableRows(table, missing));
  MUSTER_RETURN_IF_ERROR(CheckClasses(table, rows));
  return rows;
}

}  // namespace muster::internal
