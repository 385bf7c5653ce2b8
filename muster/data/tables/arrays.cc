#include "muster/data/tables/arrays.h"

#include <unicode/ustring.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>

#include "absl/strings/strip.h"
#include "muster/base/status.h"
#include "muster/data/support/npz.h"
#include "muster/data/support/unlabelled_table.h"
#include "muster/data/tables/cells.h"
#include "muster/data/tables/column_checks.h"
#include "muster/data/tables/columns.h"
#include "muster/values/support/dispatch.h"

namespace muster::internal {
namespace {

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

bool IsUtf8(const std::string& text) {
  UErrorCode error = U_ZERO_ERROR;
  u_strFromUTF8(nullptr, 0, nullptr, text.data(), static_cast<int32_t>(text.size()), &error);
  return error != U_INVALID_CHAR_FOUND;
}

}  // namespace

std::string SpellingOf(double number) {
  if (std::isnan(number)) return "";
  const bool whole = number == std::trunc(number) && std::abs(number) < 0x1p63;
  return whole ? Concat(static_cast<int64_t>(number)) : Concat(number);
}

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

bool NamesRowsOrClients(std::string_view name) {
  const std::string folded = Fold(name);
  return IsIdentifierName(name) || folded.starts_with("client") || folded == "ids";
}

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
      return InvalidArgument(
          "row ", row, " (from 0) of ", Quote(name), ": it has ", width,
          " values, and is not one-hot; for labels that are numbers give --regression");
    }
    names.Add(Concat(set[0]));
  }
  return absl::OkStatus();
}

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

absl::Status CheckAlike(const Arrays& pair, const Tensor& train, const Tensor& test) {
  if (test.shape().AxesFrom(1) != train.shape().AxesFrom(1) ||
      (test.dtype() == DType::kString) != (train.dtype() == DType::kString)) {
    return InvalidArgument(Quote(pair.train->name), " is ", train.TypeString(), ", but ",
                           Quote(pair.test->name), " is ", test.TypeString());
  }
  return absl::OkStatus();
}

}  // namespace muster::internal
