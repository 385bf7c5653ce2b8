#include "muster/data/support/unlabelled_table.h"

#include "muster/base/status.h"
#include "muster/data/tables/arrays.h"
#include "muster/data/tables/columns.h"

namespace muster::internal {
namespace {

absl::StatusOr<DataColumn> ColumnOfArrays(const Arrays& pair, bool as_categories,
                                          const TableOptions& options, DataTable& table) {
  MUSTER_ASSIGN_OR_RETURN(const Tensor train, Checked(*pair.train, {}));
  Tensor test;
  if (pair.test != nullptr) {
    MUSTER_ASSIGN_OR_RETURN(test, Checked(*pair.test, {}));
    MUSTER_RETURN_IF_ERROR(CheckAlike(pair, train, test));
  }
  DataColumn column{.name = pair.name, .values = train};
  if (as_categories || train.dtype() == DType::kString) {
    CategoryBuilder names;
    MUSTER_RETURN_IF_ERROR(AddNames(train, pair.train->name, names));
    if (test.valid()) MUSTER_RETURN_IF_ERROR(AddNames(test, pair.test->name, names));
    column = names.Finish(pair.name, Roles::Role::kFeature, as_categories, options, table.notes);
  } else if (test.valid()) {
    MUSTER_ASSIGN_OR_RETURN(column.values, Stack(train, test));
  }
  if (test.valid()) column.test_name = pair.test->name;

  const int64_t test_rows = test.valid() ? test.dim(0) : 0;
  if (table.features.empty()) {
    table.test_rows = test_rows;
  } else if (column.values.dim(0) != table.num_rows() || test_rows != table.test_rows) {
    return InvalidArgument("the arrays ", Quote(table.features[0].name), " and ", Quote(pair.name),
                           " differ in their numbers of rows; --ignore-columns leaves one out");
  }
  return column;
}

absl::StatusOr<DataTable> ParseArrays(std::string_view bytes, const TableOptions& options) {
  MUSTER_ASSIGN_OR_RETURN(const std::vector<NpzEntry> entries, DecodeNpz(bytes, kMaxTableBytes));
  const std::vector<Arrays> pairs = PairUp(entries, "");
  std::vector<std::string> names;
  for (const Arrays& pair : pairs) names.push_back(pair.name);
  MUSTER_ASSIGN_OR_RETURN(const Roles roles,
                          Roles::AssignGiven(names, ForPairs(options, pairs), /*numbered=*/false));
  DataTable table;
  for (size_t i = 0; i < pairs.size(); ++i) {
    if (roles.of[i] == Roles::Role::kIgnored) continue;
    MUSTER_ASSIGN_OR_RETURN(DataColumn column,
                            ColumnOfArrays(pairs[i], roles.as_categories[i], options, table));
    column.declared = roles.as_categories[i] || roles.as_numbers[i];
    table.features.push_back(std::move(column));
  }
  return table;
}

}  // namespace

absl::StatusOr<DataTable> ParseUnlabelledTable(std::string bytes, const TableOptions& options) {
  MUSTER_RETURN_IF_ERROR(CheckFitsFormat(bytes, options));
  MUSTER_ASSIGN_OR_RETURN(DataTable table,
                          IsZipArchive(bytes)
                              ? ParseArrays(bytes, options)
                              : ParseCsvTable(std::move(bytes), options, /*has_labels=*/false));
  if (table.features.empty()) return InvalidArgument("it has no columns");
  return table;
}

absl::StatusOr<std::optional<size_t>> FindUsualLabel(std::span<const std::string> names) {
  MUSTER_ASSIGN_OR_RETURN(const Roles roles, Roles::Assign(names, {}, /*numbered=*/false));
  return roles.label;
}

}  // namespace muster::internal
