// Takes the arrays of an .npz file for the columns of a table.
#include <algorithm>
#include <set>

#include "muster/base/status.h"
#include "muster/data/tables/arrays.h"
#include "muster/data/tables/cells.h"
#include "muster/data/tables/columns.h"

namespace muster::internal {
namespace {

using Role = Roles::Role;

class NpzTableReader {
 public:
  NpzTableReader(const std::vector<NpzEntry>& entries, const TableOptions& options)
      : entries_(entries),
        pairs_(PairUp(entries, options.client_column)),
        options_(ForPairs(options, pairs_)) {}

  absl::StatusOr<DataTable> Read() && {
    std::vector<std::string> names;
    for (const Arrays& pair : pairs_) names.push_back(pair.name);
    MUSTER_ASSIGN_OR_RETURN(roles_, Roles::Assign(names, options_, /*numbered=*/false));
    if (!roles_.label) {
      MUSTER_RETURN_IF_ERROR(roles_.TakeLastAsLabel(
          [&](size_t i) { return !pairs_[i].train->array.ok() || pairs_[i].width() == 1; }));
      table_.notes.push_back(Concat("the last array, ", Quote(pairs_[*roles_.label].train->name),
                                    ", is taken for the labels; --label-column chooses"));
    }
    const Arrays& labels = pairs_[*roles_.label];
    MUSTER_ASSIGN_OR_RETURN(const Tensor train_labels, Checked(*labels.train, {}));
    train_rows_ = train_labels.dim(0);
    if (labels.test != nullptr) {
      MUSTER_ASSIGN_OR_RETURN(const Tensor test_labels, Checked(*labels.test, {}));
      table_.test_rows = test_labels.dim(0);
    }
    MUSTER_ASSIGN_OR_RETURN(const std::vector<size_t> features, ChooseFeatures());
    for (const size_t i : features) {
      MUSTER_ASSIGN_OR_RETURN(table_.features.emplace_back(), MakeColumn(i));
    }
    MUSTER_ASSIGN_OR_RETURN(table_.label, MakeColumn(*roles_.label));
    for (size_t i = 0; i < pairs_.size(); ++i) {
      if (roles_.of[i] == Role::kClient) {
        MUSTER_ASSIGN_OR_RETURN(table_.client, MakeColumn(i));
      }
      if (roles_.of[i] == Role::kIgnored) accounted_.insert({pairs_[i].train, pairs_[i].test});
    }
    NoteUnused();
    return std::move(table_);
  }

 private:
  bool IsDeclared(size_t i) const { return roles_.as_categories[i] || roles_.as_numbers[i]; }

  // The `main` array of features, and those `others` that the user named. Any further array with
  // a value for each row may be a feature too, so it is not dropped unasked.
  absl::StatusOr<std::vector<size_t>> WithDeclared(size_t main,
                                                   std::span<const size_t> others) const {
    std::vector<size_t> features;
    std::vector<std::string> undecided;
    for (const size_t i : others) {
      const NpzEntry& entry = *pairs_[i].train;
      if (i == main || IsDeclared(i)) {
        features.push_back(i);
      } else if (entry.array.ok() && entry.array->dim(0) == train_rows_ &&
                 !NamesRowsOrClients(pairs_[i].name)) {
        undecided.push_back(entry.name);
      }
    }
    if (undecided.empty()) return features;
    return InvalidArgument("beside the features in ", Quote(pairs_[main].train->name),
                           ", each row has a value in ", ListNames(undecided),
                           "; name each such array in --ignore-columns, --number-columns, "
                           "--category-columns or --client-column");
  }

  // The array with a usual name, or else the one with several values a row, or else all.
  absl::StatusOr<std::vector<size_t>> ChooseFeatures() const {
    std::vector<size_t> usual;
    std::vector<size_t> wide;
    std::vector<size_t> all;
    for (size_t i = 0; i < pairs_.size(); ++i) {
      if (roles_.of[i] != Role::kFeature) continue;
      const std::string name = Fold(pairs_[i].name);
      const bool readable = pairs_[i].train->array.ok();
      if ((name == "x" || name == "features" || name == "inputs" || name == "images" ||
           name == "data") &&
          (!readable || pairs_[i].width() > 1)) {
        usual.push_back(i);
      }
      if (pairs_[i].width() > 1 && !IsDeclared(i)) wide.push_back(i);
      if (!readable || pairs_[i].width() > 0) all.push_back(i);
    }
    const std::vector<size_t>& chosen = usual.empty() ? wide : usual;
    if (chosen.empty()) return all;
    if (chosen.size() == 1) return WithDeclared(chosen[0], all);
    return InvalidArgument("both ", Quote(pairs_[chosen[0]].train->name), " and ",
                           Quote(pairs_[chosen[1]].train->name),
                           " could be the features; leave one out with --ignore-columns");
  }

  absl::StatusOr<DataColumn> MakeColumn(size_t i) {
    const Arrays& pair = pairs_[i];
    MUSTER_ASSIGN_OR_RETURN(const Tensor train, Checked(*pair.train, train_rows_));
    accounted_.insert({pair.train, pair.test});
    Tensor test;
    if (roles_.of[i] != Role::kClient && (table_.test_rows > 0 || pair.test != nullptr)) {
      if (pair.test == nullptr || table_.test_rows == 0) {
        return InvalidArgument("only one of ", Quote(pair.train->name), " and ",
                               Quote(pairs_[*roles_.label].train->name), " has a test array");
      }
      MUSTER_ASSIGN_OR_RETURN(test, Checked(*pair.test, table_.test_rows));
      MUSTER_RETURN_IF_ERROR(CheckAlike(pair, train, test));
    }
    if (roles_.as_numbers[i] && train.dtype() == DType::kString) {
      return InvalidArgument("the array ", Quote(pair.train->name),
                             " for --number-columns holds texts; save its astype(float)");
    }
    DataColumn column{pair.train->name, train};
    const bool may_be_numbers =
        roles_.of[i] == Role::kFeature ||
        (roles_.of[i] == Role::kLabel && options_.labels != TableOptions::Labels::kClasses);
    if (!may_be_numbers || roles_.as_categories[i] || train.dtype() == DType::kString) {
      CategoryBuilder names;
      MUSTER_RETURN_IF_ERROR(AddNames(train, pair.train->name, names));
      if (test.valid()) MUSTER_RETURN_IF_ERROR(AddNames(test, pair.test->name, names));
      column = names.Finish(pair.train->name, roles_.of[i], IsDeclared(i), options_, table_.notes);
    } else if (test.valid()) {
      MUSTER_ASSIGN_OR_RETURN(column.values, Stack(train, test));
    }
    const bool one_hot = column.categories && pair.width() > 1;
    column.declared = IsDeclared(i) || one_hot;
    if (test.valid()) column.test_name = pair.test->name;
    return column;
  }

  void NoteUnused() {
    std::vector<std::string> unused;
    for (const NpzEntry& entry : entries_) {
      if (!accounted_.contains(&entry)) unused.push_back(Quote(entry.name));
    }
    if (!unused.empty()) table_.notes.push_back("these arrays are not used: " + Join(unused, ", "));
  }

  const std::vector<NpzEntry>& entries_;
  std::vector<Arrays> pairs_;
  TableOptions options_;
  Roles roles_;
  int64_t train_rows_ = 0;
  std::set<const NpzEntry*> accounted_;
  DataTable table_;
};

}  // namespace

absl::StatusOr<DataTable> TableOfArrays(const std::vector<NpzEntry>& arrays,
                                        const TableOptions& options) {
  if (arrays.empty()) {
    return InvalidArgument(
        "it is a ZIP archive without NumPy arrays; unpack it, or if it is a "
        "workbook save it as CSV");
  }
  return NpzTableReader(arrays, options).Read();
}

}  // namespace muster::internal
