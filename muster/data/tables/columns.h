// What the readers of CSV and .npz files share in making a table's columns.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "muster/data/support/numbers.h"
#include "muster/data/support/table.h"

namespace muster::internal {

// What each column is for.
struct Roles {
  enum class Role : uint8_t { kFeature, kIgnored, kLabel, kClient };

  // `numbered` lets an option name a column by its number. Without an option or a usual name for
  // the labels, `label` is left empty.
  static absl::StatusOr<Roles> Assign(std::span<const std::string> names,
                                      const TableOptions& options, bool numbered);

  // The same, but only the options can make a column the labels.
  static absl::StatusOr<Roles> AssignGiven(std::span<const std::string> names,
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
  // number's notation. They become the column's ambiguity if they may mean two things, or else a
  // note.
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

// Fails for options that contradict each other or the file's format, and for a lone NumPy array.
absl::Status CheckFitsFormat(std::string_view bytes, const TableOptions& options);

// What ParseTable and ParseUnlabelledTable do with text.
absl::StatusOr<DataTable> ParseCsvTable(std::string bytes, const TableOptions& options,
                                        bool has_labels);

}  // namespace muster::internal
