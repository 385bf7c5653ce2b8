// Judges a table's values, whichever format they came from.
#include <algorithm>
#include <cmath>

#include "muster/base/status.h"
#include "muster/data/tables/column_checks.h"
#include "muster/data/tables/columns.h"

namespace muster::internal {
namespace {

using Missing = TableOptions::Missing;

// Squares of such numbers can still be summed.
constexpr double kLargestNumber = 1e140;

absl::Status CheckUnambiguous(const DataTable& table, const DataColumn& column) {
  if (!column.ambiguity) return absl::OkStatus();
  return InvalidArgument(table.Where(column.ambiguity->row, column), ": ", column.ambiguity->cause);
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
                           Quote(label.name), "; see --label-column");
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
struct MissingValues {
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
        marker = column.missing_marker;
      }
      if (drop) dropped[row] = true;
    }
    return absl::OkStatus();
  }

  std::vector<bool> dropped;
  int64_t count = 0;
  int64_t first_row = 0;
  std::string first;
  std::string marker;  // A text that stands for no value in the column of the first.
};

absl::StatusOr<std::vector<int64_t>> UsableRows(DataTable& table, Missing missing) {
  const int64_t size = table.num_rows();
  MissingValues found{std::vector<bool>(size)};
  MUSTER_RETURN_IF_ERROR(found.Search(table, table.label, size, true));
  if (table.client) {
    MUSTER_RETURN_IF_ERROR(found.Search(table, *table.client, size - table.test_rows, true));
  }
  for (const DataColumn& column : table.features) {
    MUSTER_RETURN_IF_ERROR(found.Search(table, column, size, missing == Missing::kDrop));
  }
  const std::string if_not_missing =
      found.marker.empty()
          ? ""
          : Concat("; if ", Quote(found.marker), " is a value there, name it in --not-missing");
  if (found.count > 0 && missing == Missing::kError) {
    return InvalidArgument(found.first, ": the value is missing (empty, NaN, NA or the like)",
                           found.count > 1 ? Concat(", as are ", found.count - 1, " more") : "",
                           "; give --missing drop or --missing fill to go on", if_not_missing);
  }
  std::vector<int64_t> rows;
  for (int64_t row = 0; row < size; ++row) {
    if (!found.dropped[row]) rows.push_back(row);
  }
  if (found.count > 0) {
    table.notes.push_back(Concat("missing values: ", found.count, ", the first in ", found.first,
                                 "; rows left out: ", size - std::ssize(rows), if_not_missing));
  }
  return rows;
}

}  // namespace

absl::StatusOr<std::vector<int64_t>> ScreenTable(DataTable& table, const TableOptions& options) {
  const bool has_classes = table.label.categories.has_value();
  if (has_classes && options.labels == TableOptions::Labels::kNumbers) {
    return InvalidArgument("--regression needs labels that are numbers, and the column ",
                           Quote(table.label.name), " holds names; see --label-column");
  }
  if (has_classes) MUSTER_RETURN_IF_ERROR(CheckLabelsAreClasses(table));
  MUSTER_RETURN_IF_ERROR(ScreenFeatures(table));
  MUSTER_RETURN_IF_ERROR(CheckUnambiguous(table, table.label));
  if (table.client) MUSTER_RETURN_IF_ERROR(CheckUnambiguous(table, *table.client));
  for (const DataColumn& column : table.features) {
    MUSTER_RETURN_IF_ERROR(CheckUnambiguous(table, column));
  }
  MUSTER_ASSIGN_OR_RETURN(std::vector<int64_t> rows, UsableRows(table, options.missing));
  if (has_classes) MUSTER_RETURN_IF_ERROR(CheckClasses(table, rows));
  return rows;
}

}  // namespace muster::internal
