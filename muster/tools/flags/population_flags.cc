#include "muster/tools/flags/population_flags.h"

#include "muster/base/status.h"
#include "muster/tools/flags/flag_values.h"

namespace muster::internal {

std::vector<Flag> PopulationFlags::Before(const std::vector<Flag>& others) {
  TableOptions& table = population_.table;
  std::vector<Flag> flags = {
      {"--data", &population_.data,
       "A CSV file, an .npz file, or a folder of IDX files as MNIST's"},
      {"--label-column", &table.label_column,
       "The column or array of labels; by default one called label, target, class or y, or the "
       "last"},
      {"--client-column", &table.client_column, "A column or array that names each row's client"},
      {"--ignore-columns", &ignore_columns_, "Columns to leave out, with commas between"},
      {"--category-columns", &category_columns_,
       "Columns whose values are names, even if they look like numbers"},
      {"--number-columns", &number_columns_,
       "Features that are numbers, even if they look like identifiers"},
      {"--test-share", &table.test_share, "The share of a file's rows to test on; by default 0.2"},
      {"--missing", &missing_, "For a missing value: error, drop its row, or fill in the mean"},
      {"--not-missing", &not_missing_, "Texts such as NA that are values, with commas between"},
      {"--encoding", &table.encoding, "A CSV file's, such as windows-1252; by default UTF-8"},
      {"--header-row", &table.header_row,
       "The line of a CSV file's header, or 0 for none, if the file does not show it",
       Flag::Range{0, 1e9}},
      {"--last-row", &last_row_,
       "keep or drop a CSV file's last row; by default it is dropped if it holds totals"},
      {"--decimal-mark", &decimal_mark_, "point or comma, for a file that does not show which"},
      {"--match-case", &table.match_case,
       "Tell values such as 'a' and 'A', or '7' and '7.0', apart"},
      {"--merge-spellings", &table.merge_spellings,
       "Take client ids such as 'a' and 'A', or '7' and '7.0', for one"},
      {"--clients", &population_.clients,
       "How many clients share the examples; by default 100, or fewer for a small file",
       Flag::Range{1, 1e9}},
      {"--partition", &partition_, "How they are dealt out: iid, shards or dirichlet:ALPHA"},
      {"--seed", &population_.seed,
       "Decides the test rows, the partition, the first weights and the cohorts"}};
  flags.insert(flags.end(), others.begin(), others.end());
  return flags;
}

absl::StatusOr<Population> PopulationFlags::Get() const {
  Population population = population_;
  MUSTER_ASSIGN_OR_RETURN(population.partition, Partition::Parse(partition_));
  TableOptions& table = population.table;
  table.ignore_columns = SplitList(ignore_columns_);
  table.category_columns = SplitList(category_columns_);
  table.number_columns = SplitList(number_columns_);
  table.not_missing = SplitList(not_missing_);
  if (last_row_ == "keep") {
    table.last_row = TableOptions::LastRow::kKeep;
  } else if (last_row_ == "drop") {
    table.last_row = TableOptions::LastRow::kDrop;
  } else if (last_row_) {
    return InvalidArgument("--last-row must be keep or drop, not ", Quote(*last_row_));
  }
  if (missing_ == "drop") {
    table.missing = TableOptions::Missing::kDrop;
  } else if (missing_ == "fill") {
    table.missing = TableOptions::Missing::kFill;
  } else if (missing_ != "error") {
    return InvalidArgument("--missing must be error, drop or fill, not ", Quote(missing_));
  }
  if (decimal_mark_ == "point" || decimal_mark_ == ".") {
    table.decimal_mark = '.';
  } else if (decimal_mark_ == "comma" || decimal_mark_ == ",") {
    table.decimal_mark = ',';
  } else if (decimal_mark_) {
    return InvalidArgument("--decimal-mark must be point or comma, not ", Quote(*decimal_mark_));
  }
  return population;
}

}  // namespace muster::internal
