#include "muster/tools/flags/population_flags.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "muster/base/status.h"
#include "muster/tools/flags/flag_values.h"

namespace muster::internal {
namespace {

absl::StatusOr<ImageOptions::Size> ParseImageSize(const std::string& text) {
  const std::vector<std::string> sides = absl::StrSplit(text, 'x');
  ImageOptions::Size size;
  if (sides.size() <= 2 && absl::SimpleAtoi(sides.front(), &size.height) &&
      absl::SimpleAtoi(sides.back(), &size.width)) {
    return size;
  }
  return InvalidArgument("--image-size takes a side, or HEIGHTxWIDTH, and not ", Quote(text));
}

}  // namespace

std::vector<Flag> PopulationFlags::Common() {
  return {{"--data", &population_.data,
           "A CSV file, an .npz file, a folder of IDX files as MNIST's, or a folder of PNG or JPEG "
           "images with a subfolder a class"},
          {"--clients", &population_.clients,
           "How many clients share the examples; by default 100, or fewer for a small data set",
           Flag::Range{1, 1e9}},
          {"--partition", &partition_,
           "How they are dealt out: iid, shards, shards:COUNT, dirichlet:ALPHA, labels:COUNT, "
           "sizes:ALPHA or column:NAME"},
          {"--seed", &population_.seed,
           "Decides the test rows, the partition, the first weights and the cohorts"}};
}

std::vector<Flag> PopulationFlags::ForReading() {
  TableOptions& table = population_.table;
  return Grouped(
      "Reading the data",
      {{"--test-share", &table.test_share,
        "The share to test on, if the data has no test set; by default 0.2"},
       {"--regression", &regression_, "The labels are numbers to predict, and not classes"},
       {"--standardize", &standardize_,
        "Scale a file's numbers for a model file, as for a built-in model"},
       {"--image-size", &image_size_, "Resize a folder's images to N or HEIGHTxWIDTH"},
       {"--label-column", &table.label_column,
        "The column or array of labels; by default one called label, target, class or y, or the "
        "last"},
       {"--client-column", &table.client_column, "A column or array that names each row's client"},
       {"--ignore-columns", &ignore_columns_, "Columns to leave out, with commas between"},
       {"--category-columns", &category_columns_,
        "Columns whose values are names, even if they look like numbers"},
       {"--number-columns", &number_columns_,
        "Features that are numbers, even if they look like identifiers"},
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
        "Take client ids such as 'a' and 'A', or '7' and '7.0', for one"}});
}

absl::StatusOr<Population> PopulationFlags::Get() const {
  Population population = population_;
  MUSTER_ASSIGN_OR_RETURN(population.partition, Partition::Parse(partition_));
  if (image_size_) {
    MUSTER_ASSIGN_OR_RETURN(population.images.size, ParseImageSize(*image_size_));
  }
  TableOptions& table = population.table;
  if (regression_) table.labels = TableOptions::Labels::kNumbers;
  if (standardize_) table.standardize = true;
  table.ignore_columns = SplitList(ignore_columns_);
  table.category_columns = SplitList(category_columns_);
  table.number_columns = SplitList(number_columns_);
  table.not_missing = SplitList(not_missing_);
  MUSTER_RETURN_IF_ERROR(table.SetMissing(missing_));
  if (last_row_) MUSTER_RETURN_IF_ERROR(table.SetLastRow(*last_row_));
  if (decimal_mark_) MUSTER_RETURN_IF_ERROR(table.SetDecimalMark(*decimal_mark_));
  return population;
}

}  // namespace muster::internal
