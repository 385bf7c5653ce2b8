// From a user's table to examples, in three steps: ReadTable, ScreenTable and EncodeTable.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/data/examples.h"
#include "muster/data/support/npz.h"
#include "muster/data/table_options.h"

namespace muster::internal {

inline constexpr size_t kMaxTableBytes = size_t{8} << 30;

struct DataColumn {
  static constexpr int32_t kNoCategory = -1;

  struct Ambiguity {
    int64_t row;
    std::string cause;
  };

  // The numbers in a row.
  int64_t width() const { return values.shape().AxesFrom(1).ElementCount().value_or(0); }

  // For a column of names: the index in `categories` of each of these rows.
  std::vector<int32_t> CodesAt(std::span<const int64_t> rows) const;

  std::string name;
  // Its first axis is the rows. Real numbers or bools, with NaN for a missing one; or int32 indices
  // of `categories`.
  Tensor values;
  // For a column of names: each one's first spelling, in sorted order.
  std::optional<std::vector<std::string>> categories;
  // Whether the user said what it holds, so that nothing about it is a guess.
  bool declared = false;
  // Whether it is the first of a CSV file, and the header has no name for it.
  bool is_unnamed_first = false;
  // For a column of names: the first text, such as "NA", that was taken for a missing value.
  std::string missing_marker;
  // For a column of names: why it cannot be used until the user settles what a value means.
  std::optional<Ambiguity> ambiguity;
  // In an .npz file, the array that has its test rows.
  std::string test_name;
};

struct DataTable {
  int64_t num_rows() const { return (label.values.valid() ? label : features[0]).values.dim(0); }

  // As in "row 7, column 'age'".
  std::string Where(int64_t row, const DataColumn& column, int64_t position = 0) const;

  std::vector<DataColumn> features;
  DataColumn label;  // Without values in an unlabelled table.
  std::optional<DataColumn> client;
  // Of each row in a CSV file. Empty for arrays.
  std::vector<int64_t> lines;
  // So many of the last rows are the file's own test set. They have no client.
  int64_t test_rows = 0;
  // What the user should know of, such as a column that was left out.
  std::vector<std::string> notes;
};

// One spelling for all the ways in which an option may name the same column.
std::string NormalColumnName(const std::string& name);

// The bytes of a file, which may be gzipped or be a pipe.
absl::StatusOr<std::string> ReadAndUnzip(const std::string& path);

// Whether the bytes start as those of an .npz file do.
bool IsZipArchive(std::string_view bytes);

// Reads a CSV or an .npz file, which may be gzipped or be a pipe. Its content tells which.
absl::StatusOr<DataTable> ReadTable(const std::string& path, const TableOptions& options);

// The same from the unzipped bytes. The errors of this and the later steps do not name the file.
absl::StatusOr<DataTable> ParseTable(std::string bytes, const TableOptions& options);

// The same from the arrays of an .npz file.
absl::StatusOr<DataTable> TableOfArrays(const std::vector<NpzEntry>& arrays,
                                        const TableOptions& options);

// Leaves out identifiers, checks the other columns, and gives the rows to use. It adds to the
// notes.
absl::StatusOr<std::vector<int64_t>> ScreenTable(DataTable& table, const TableOptions& options);

// Plain SGD diverges on large inputs. To keep it stable at one learning rate whatever the table, we
// bound each training value's distance from 0, and the sum of the variances of all the numbers.
inline constexpr double kFurthestValue = 20;
inline constexpr double kTotalVariance = 100;

// The labels of classes as whole numbers, if they all are, and otherwise as texts.
Tensor ClassLabels(const std::vector<std::string>& names);

struct EncodedTable {
  Examples examples;
  int32_t classes = 0;  // 0 if the labels are numbers.
  // <classes,features,offset,scale>: the label of each class, the name of each feature, and what
  // made the inputs: (value - offset) / scale. If the labels are numbers, `classes` is empty,
  // and <label_offset,label_scale> follow, which made the labels in the same way.
  Value encoding;
};

// Makes an example of each of `rows` of a screened table, in that order. Numbers are scaled by the
// `training_rows` alone, so that nothing is learnt from a test set. It frees the table's features.
absl::StatusOr<EncodedTable> EncodeTable(DataTable& table, const std::vector<int64_t>& rows,
                                         std::vector<int64_t> training_rows,
                                         const TableOptions& options);

}  // namespace muster::internal
