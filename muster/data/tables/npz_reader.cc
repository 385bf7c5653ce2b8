// Takes the arrays of an .npz file for the columns of a table.
#include <unicode/ustring.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <set>

#include "absl/strings/strip.h"
#include "muster/base/status.h"
#include "muster/data/support/npz.h"
#include "muster/data/tables/cells.h"
#include "muster/data/tables/column_checks.h"
#include "muster/data/tables/columns.h"
#include "muster/values/support/dispatch.h"

namespace muster::internal {
namespace {

using Role = Roles::Role;

// The rest of a name such as "x_train", "Train-images" or "trainX", if it has this word.
std::optional<std::string> Without(std::string_view word, std::string_view name) {
  const std::string folded = Fold(name);
  absl::string_view rest = folded;
  if (!absl::ConsumePrefix(&rest, ToAbsl(word)) && !absl::ConsumeSuffix(&rest, ToAbsl(word))) {
    return {};
  }
  const size_t first = rest.find_first_not_of("_-. ");
  if (first == rest.npos) return {};
  const std::string stem(rest.substr(first, rest.find_last_not_of("_-. ") + 1 - first));
  if (stem.size() == rest.size() && stem != "x" && stem != "y") return {};  // As in "strain".
  return stem;
}

// One column's training rows, and its test rows if the file has them apart.
struct Arrays {
  // The values in a row; 0 if there are no rows, or they cannot be read.
  int64_t width() const {
    const absl::StatusOr<Tensor>& array = train->array;
    return array.ok() && array->rank() > 0 && array->size() > 0 ? array->size() / array->dim(0) : 0;
  }

  std::string name;
  const NpzEntry* train;
  const NpzEntry* test = nullptr;
};

std::vector<Arrays> PairUp(const std::vector<NpzEntry>& entries, std::string_view client_name) {
  std::vector<Arrays> pairs;
  std::map<std::string, const NpzEntry*> tests;
  for (const NpzEntry& entry : entries) {
    if (const auto name = Without("train", entry.name)) pairs.push_back({*name, &entry});
    if (const auto name = Without("test", entry.name)) tests[*name] = &entry;
  }
  for (Arrays& pair : pairs) pair.test = tests[pair.name];
  const bool is_split = pairs.size() >= 2;
  if (!is_split) pairs.clear();
  // Only training rows have clients, so that array's name need not say so.
  for (const NpzEntry& entry : entries) {
    const bool is_client = Fold(entry.name) == Fold(client_name) && !Without("train", entry.name);
    if (!is_split || is_client) pairs.push_back({entry.name, &entry});
  }
  return pairs;
}

// The options, with names such as "y_train" cut to "y".
TableOptions ForPairs(TableOptions options, const std::vector<Arrays>& pairs) {
  const auto shorten = [&](std::string& name) {
    for (const Arrays& pair : pairs) {
      if (!name.empty() && Fold(pair.train->name) == Fold(name) && pair.name != pair.train->name) {
        name = pair.name;
      }
    }
  };
  shorten(options.label_column);
  shorten(options.client_column);
  std::ranges::for_each(options.ignore_columns, shorten);
  std::ranges::for_each(options.category_columns, shorten);
  std::ranges::for_each(options.number_columns, shorten);
  return options;
}

absl::StatusOr<Tensor> Checked(const NpzEntry& entry, std::optional<int64_t> rows) {
  const absl::StatusOr<Tensor>& array = entry.array;
  if (!array.ok()) {
    return Error(array.status().code(), "the array ", Quote(entry.name), ": ",
                 array.status().message());
  }
  if (array->rank() == 0 || array->size() == 0 || IsComplex(array->dtype())) {
    return InvalidArgument("the array ", Quote(entry.name), " is ", array->TypeString(),
                           ", not rows of real numbers or of text");
  }
  if (array->dim(0) != rows.value_or(array->dim(0))) {
    return InvalidArgument("the array ", Quote(entry.name), " has ", array->dim(0),
                           " rows, but there are ", *rows, " labels");
  }
  return array;
}

bool IsUtf8(const std::string& text) {
  UErrorCode error = U_ZERO_ERROR;
  u_strFromUTF8(nullptr, 0, nullptr, text.data(), static_cast<int32_t>(text.size()), &error);
  return error != U_INVALID_CHAR_FOUND;
}

// A whole number is spelt as in an array of integers.
std::string SpellingOf(double number) {
  if (std::isnan(number)) return "";
  const bool whole = number == std::trunc(number) && std::abs(number) < 0x1p63;
  return whole ? Concat(static_cast<int64_t>(number)) : Concat(number);
}

// Whether an array beside the features is plainly none of them.
bool NamesRowsOrClients(std::string_view name) {
  const std::string folded = Fold(name);
  return IsIdentifierName(name) || folded.starts_with("client") || folded == "ids";
}

// Each row is one value, or one-hot.
absl::Status AddNames(const Tensor& array, const std::string& name, CategoryBuilder& names) {
  const int64_t width = array.size() / array.dim(0);
  if (array.dtype() == DType::kString) {
    if (width > 1) return InvalidArgument("the array ", Quote(name), " has several texts a row");
    for (const std::string& text : array.values<std::string>()) {
      if (!IsUtf8(text)) {
        return InvalidArgument("the array ", Quote(name), " holds ", Quote(text),
                               ", which is not UTF-8; save numpy.char.decode(array, ENCODING)");
      }
      names.Add(text);
    }
    return absl::OkStatus();
  }
  if (width == 1 && IsInteger(array.dtype())) {
    return Dispatch(kIntegers, array.dtype(), [&]<typename T>() {
      for (const T number : array.values<T>()) names.Add(Concat(number));
    });
  }
  const Numbers values(array);
  for (int64_t row = 0; row < array.dim(0); ++row) {
    if (width == 1) {
      names.Add(SpellingOf(values[row]));
      continue;
    }
    std::vector<int64_t> set;
    for (int64_t i = 0; i < width; ++i) {
      if (values[row * width + i] != 0) set.push_back(i);
    }
    if (set.size() != 1 || values[row * width + set[0]] != 1) {
      return InvalidArgument("row ", row, " (from 0) of ", Quote(name), ": it has ", width,
                             " values, and is not one-hot");
    }
    names.Add(Concat(set[0]));
  }
  return absl::OkStatus();
}

// The test rows go after the training rows.
absl::StatusOr<Tensor> Stack(const Tensor& train, const Tensor& test) {
  const Shape shape = train.shape().AxesFrom(1).WithLeading(train.dim(0) + test.dim(0));
  const bool alike = train.dtype() == test.dtype();
  MUSTER_ASSIGN_OR_RETURN(Tensor both,
                          Tensor::Allocate(alike ? train.dtype() : DType::kFloat64, shape));
  if (alike) {
    std::memcpy(both.mutable_bytes(), train.bytes(), train.byte_size());
    std::memcpy(both.mutable_bytes() + train.byte_size(), test.bytes(), test.byte_size());
    return both;
  }
  double* out = both.mutable_data<double>();
  for (const Tensor* part : {&train, &test}) {
    const Numbers values(*part);
    for (int64_t i = 0; i < part->size(); ++i) *out++ = values[i];
  }
  return both;
}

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
      if (test.shape().AxesFrom(1) != train.shape().AxesFrom(1) ||
          (test.dtype() == DType::kString) != (train.dtype() == DType::kString)) {
        return InvalidArgument(Quote(pair.train->name), " is ", train.TypeString(), ", but ",
                               Quote(pair.test->name), " is ", test.TypeString());
      }
    }
    if (roles_.as_numbers[i] && train.dtype() == DType::kString) {
      return InvalidArgument("the array ", Quote(pair.train->name),
                             " for --number-columns holds texts; save its astype(float)");
    }
    DataColumn column{pair.train->name, train};
    if (roles_.of[i] != Role::kFeature || roles_.as_categories[i] ||
        train.dtype() == DType::kString) {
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
