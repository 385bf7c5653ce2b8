// A user's file, between its parser and the clients' examples.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "muster/learning/internal/npz.h"
#include "muster/learning/population.h"

namespace muster::internal {

inline constexpr size_t kMaxTableBytes = size_t{8} << 30;
inline constexpr int64_t kUsualClients = 100;

struct DataColumn {
  static constexpr int32_t kNoCategory = -1;

  struct Doubt {
    int64_t row;
    std::string cause;
  };

  // The numbers in a row.
  int64_t width() const { return values.shape().AxesFrom(1).ElementCount().value_or(0); }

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
  std::optional<Doubt> doubt;
  // In an .npz file, the array that has its test rows.
  std::string test_name;
};

struct DataTable {
  int64_t num_rows() const { return label.values.dim(0); }

  // As in "row 7, column 'age'".
  std::string Where(int64_t row, const DataColumn& column, int64_t position = 0) const;

  std::vector<DataColumn> features;
  DataColumn label;
  std::optional<DataColumn> client;
  // Of each row in a CSV file. Empty for arrays.
  std::vector<int64_t> lines;
  // So many of the last rows are the file's own test set. They have no client.
  int64_t test_rows = 0;
  // What the user should know of, such as a column that was left out.
  std::vector<std::string> notes;
};

// Reads the elements of a tensor of real numbers or bools, which it borrows.
class Numbers {
 public:
  explicit Numbers(const Tensor& tensor);
  double operator[](int64_t index) const { return read_(bytes_, index); }

 private:
  const std::byte* bytes_;
  double (*read_)(const std::byte*, int64_t) = nullptr;
};

// What each column is for.
struct Roles {
  enum class Role : uint8_t { kFeature, kIgnored, kLabel, kClient };

  // `numbered` lets an option name a column by its number. Without an option or a usual name for
  // the labels, `label` is left empty.
  static absl::StatusOr<Roles> Assign(std::span<const std::string> names,
                                      const TableOptions& options, bool numbered);

  // Makes the last column that is free for it, among those that `fits`, the labels.
  absl::Status TakeLastAsLabel(absl::FunctionRef<bool(size_t)> fits);

  std::vector<Role> of;
  std::vector<bool> as_categories;  // Whether it is among the category columns.
  std::vector<bool> as_numbers;     // Whether it is among the number columns.
  std::optional<size_t> label;
};

// Makes a column of names, a row at a time.
class CategoryBuilder {
 public:
  void Add(std::string_view text);

  // The options say which texts are missing values, and which spellings are one category. Numbers
  // sort by value, and before other names.
  DataColumn Finish(std::string name, Roles::Role role, bool declared, const TableOptions& options,
                    std::vector<std::string>& notes) const;

 private:
  struct Spelling {
    std::string text;
    int64_t row;  // The first that has it.
  };

  // Looks among the `present` spellings for two that differ only in case, a final period or a
  // number's notation. They become the column's doubt if they may mean two things, or else a note.
  void FindLookalikes(std::span<const size_t> present, Roles::Role role, DataColumn& column,
                      std::vector<std::string>& notes) const;

  absl::flat_hash_map<std::string, int32_t> index_of_spelling_;
  std::vector<Spelling> spellings_;
  std::vector<int32_t> rows_;
};

// For a message: each in quotes, and only some if there are many.
std::string ListNames(std::span<const std::string> names);

// Whether a folded name is one that labels usually have, and data seldom.
bool IsUsualLabelName(std::string_view name);

// Errors leave the file's name to the caller.
absl::StatusOr<DataTable> ParseCsvTable(std::string bytes, const TableOptions& options);
absl::StatusOr<DataTable> TableOfArrays(const std::vector<NpzEntry>& arrays,
                                        const TableOptions& options);
// Either, by the content.
absl::StatusOr<DataTable> ParseTable(std::string bytes, const TableOptions& options);

// Leaves out identifiers, checks the other columns, and gives the rows to use.
absl::StatusOr<std::vector<int64_t>> ScreenTable(DataTable& table, TableOptions::Missing missing);

// Screens the table, holds test rows out, deals the others to clients, and scales the features. It
// uses up the features, and adds to the notes.
absl::StatusOr<PopulationData> Federate(DataTable& table, const Population& population);

}  // namespace muster::internal
