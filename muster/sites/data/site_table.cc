#include "muster/sites/data/site_table.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <map>
#include <numeric>
#include <set>

#include "muster/base/status.h"
#include "muster/base/support/escape.h"
#include "muster/base/support/log.h"
#include "muster/data/support/images.h"
#include "muster/data/support/numbers.h"
#include "muster/data/support/unlabelled_table.h"

namespace muster::internal {
namespace {

constexpr const char* kLabelColumn = "label";

absl::Status InFile(const absl::Status& status, const std::string& path) {
  return status.ok() ? status : Error(status.code(), Quote(path), ": ", status.message());
}

std::vector<int64_t> AllRows(size_t count) {
  std::vector<int64_t> rows(count);
  std::iota(rows.begin(), rows.end(), 0);
  return rows;
}

Type TypeOf(const DataColumn& column) {
  if (column.categories) return Type::Tensor(DType::kString, {-1});
  return Type::Tensor(column.values.dtype(), column.values.shape().AxesFrom(1).WithLeading(-1));
}

SiteDescription Describe(const SiteTable& table) {
  std::vector<Type> types;
  std::vector<std::string> names;
  for (const DataColumn& column : table.columns) {
    types.push_back(TypeOf(column));
    names.push_back(column.name);
  }
  return {Type::Tuple(std::move(types), std::move(names)), table.rows()};
}

SiteTable SomeRows(SiteTable table, int64_t first, int64_t count) {
  for (DataColumn& column : table.columns) column.values = column.values.Rows(first, count);
  if (!table.images) return table;
  const auto files = table.images->files.begin() + first;
  table.images = ImageFiles{.files = {files, files + count}};
  return table;
}

// The last `test_rows` become the test set.
SiteTables SplitOffTest(const SiteTable& table, int64_t test_rows) {
  const int64_t rows = table.rows() - test_rows;
  SiteTables tables{.train = SomeRows(table, 0, rows)};
  if (test_rows > 0) tables.test = SomeRows(table, rows, test_rows);
  tables.description = Describe(tables.train);
  return tables;
}

absl::Status CheckNumbers(const DataTable& table, const DataColumn& column) {
  if (column.categories || !IsFloating(column.values.dtype())) return absl::OkStatus();
  const Numbers values(column.values);
  for (int64_t at = 0; at < column.values.size(); ++at) {
    if (!(std::abs(values[at]) > kLargestSiteNumber)) continue;
    return InvalidArgument(table.Where(at / column.width(), column, at % column.width()), ": ",
                           values[at], " is too large");
  }
  return absl::OkStatus();
}

// The driver is told only that a column has missing values, so the owner is told where.
void WarnOfMissingValues(const DataTable& table, const DataColumn& column,
                         const std::string& path) {
  const std::optional<int64_t> at = FindMissingValue(column);
  if (!at) return;
  LogWarning(Quote(path), ": ", table.Where(*at / column.width(), column, *at % column.width()),
             " is the column's first missing value");
}

absl::StatusOr<DataTable> ReadColumns(const std::string& path, const TableOptions& given) {
  TableOptions options = given;
  options.label_column.clear();
  options.client_column.clear();
  MUSTER_ASSIGN_OR_RETURN(std::string bytes, ReadAndUnzip(path));
  absl::StatusOr<DataTable> table = ParseUnlabelledTable(std::move(bytes), options);
  MUSTER_RETURN_IF_ERROR(InFile(table.status(), path));
  std::set<std::string> names;
  for (DataColumn& column : table->features) {
    column.name = EscapeForOneLine(column.name);  // A request is JSON, which holds only UTF-8.
    if (!names.insert(NormalColumnName(column.name)).second) {
      return InvalidArgument(Quote(path), ": two columns are called ", Quote(column.name),
                             ", and sites match columns by name; see --ignore-columns");
    }
    MUSTER_RETURN_IF_ERROR(InFile(CheckNumbers(*table, column), path));
    WarnOfMissingValues(*table, column, path);
  }
  for (const std::string& note : table->notes) LogWarning(Quote(path), ": ", note);
  return table;
}

absl::StatusOr<SiteTables> ReadFile(const SiteDataOptions& options) {
  if (options.images.size || options.images.channels) {
    return InvalidArgument("--image-size is for a folder of images, and ", Quote(options.path),
                           " is none");
  }
  MUSTER_ASSIGN_OR_RETURN(const DataTable file, ReadColumns(options.path, options.table));
  SiteTable offered;
  std::vector<Type> types;
  std::vector<std::string> names;
  for (const DataColumn& column : file.features) {
    const std::optional<std::string> reason = ReasonToLeaveOut(file, column);
    if (reason) LogWarning("the column ", Quote(column.name), " is not offered: ", *reason);
    if (!reason) offered.columns.push_back(column);
    types.push_back(reason ? Type() : TypeOf(column));
    names.push_back(column.name);
  }
  if (offered.columns.empty()) return InvalidArgument(Quote(options.path), " has no usable column");
  SiteTables tables = SplitOffTest(offered, file.test_rows);
  tables.description.columns = Type::Tuple(std::move(types), std::move(names));
  return tables;
}

absl::StatusOr<SiteTables> ReadIdxFolder(const std::string& path) {
  const auto as_stored = [](std::span<const int32_t> labels) { return AllRows(labels.size()); };
  MUSTER_ASSIGN_OR_RETURN(const Examples train, ReadTrainingImages(path, as_stored));
  MUSTER_ASSIGN_OR_RETURN(const Examples test, ReadTestImages(path));
  const auto table_of = [](const Examples& examples) {
    return SiteTable{{{kPixelsColumn, examples.inputs}, {kLabelColumn, examples.labels}}};
  };
  return SiteTables{table_of(train), table_of(test), Describe(table_of(train))};
}

absl::StatusOr<SiteTables> ReadFolder(const std::string& path, const ImageOptions& options) {
  if (HasIdxImages(path)) return ReadIdxFolder(path);
  MUSTER_ASSIGN_OR_RETURN(ImageFiles images, ListImageFolder(path));
  MUSTER_ASSIGN_OR_RETURN(Tensor pixels,
                          ReadImageFiles(images, AllRows(images.files.size()), options));
  for (const std::string& note : images.notes) LogWarning(Quote(path), ": ", note);
  for (std::string& name : images.classes) name = EscapeForOneLine(name);
  const SiteTable table{{{kPixelsColumn, std::move(pixels)},
                         {kLabelColumn, Tensor::Vector<int32_t>(images.labels), images.classes}},
                        images};
  return SplitOffTest(table, images.test_rows);
}

absl::StatusOr<SiteTable> ReadTestSet(const SiteDataOptions& options, const SiteTable& train) {
  if (train.images) {
    const Tensor& pixels = train.columns[0].values;
    const ImageOptions alike{ImageOptions::Size{pixels.dim(1), pixels.dim(2)}, pixels.dim(3)};
    MUSTER_ASSIGN_OR_RETURN(SiteTables tables, ReadFolder(options.test_path, alike));
    return std::move(tables.train);
  }
  // A small file may hold only numbers in a column of texts, or too few rows to show categories.
  TableOptions alike = options.table;
  for (const DataColumn& column : train.columns) {
    if (column.categories) alike.category_columns.push_back(column.name);
  }
  MUSTER_ASSIGN_OR_RETURN(DataTable file, ReadColumns(options.test_path, alike));
  return SiteTable{std::move(file.features)};
}

absl::Status CheckSameColumns(const SiteTable& train, const SiteTable& test) {
  for (const DataColumn& column : train.columns) {
    const absl::StatusOr<const DataColumn*> other = test.Find(column.name);
    if (!other.ok()) return InvalidArgument("the test set lacks the column ", Quote(column.name));
    if ((*other)->categories.has_value() == column.categories.has_value() &&
        TypeOf(**other).shape() == TypeOf(column).shape()) {
      continue;
    }
    return InvalidArgument("the column ", Quote(column.name), " is ", TypeOf(column),
                           ", but in the test set it is ", TypeOf(**other));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<const DataColumn*> SiteTable::Find(const std::string& name) const {
  auto found = std::ranges::find(columns, name, &DataColumn::name);
  if (found == columns.end()) {
    found = std::ranges::find(columns, NormalColumnName(name), [](const DataColumn& column) {
      return NormalColumnName(column.name);
    });
  }
  if (found == columns.end()) return InvalidArgument("the site offers no column ", Quote(name));
  return &*found;
}

absl::StatusOr<SiteTables> ReadSiteTables(const SiteDataOptions& options) try {
  std::error_code ignored;
  MUSTER_ASSIGN_OR_RETURN(SiteTables tables, std::filesystem::is_directory(options.path, ignored)
                                                 ? ReadFolder(options.path, options.images)
                                                 : ReadFile(options));
  if (!options.test_path.empty()) {
    if (tables.test) {
      return InvalidArgument(Quote(options.path),
                             " has a test set of its own, so --test-data does not apply");
    }
    MUSTER_ASSIGN_OR_RETURN(tables.test, ReadTestSet(options, tables.train));
  }
  if (tables.test) MUSTER_RETURN_IF_ERROR(CheckSameColumns(tables.train, *tables.test));
  return tables;
} catch (const std::bad_alloc&) {
  return ResourceExhausted(Quote(options.path), " does not fit in memory");
}

absl::StatusOr<Tensor> ReadPixels(ImageFiles images, const ImageOptions& options) {
  return ReadImageFiles(images, AllRows(images.files.size()), options);
}

std::optional<int64_t> FindMissingValue(const DataColumn& column) {
  if (!column.categories && !IsFloating(column.values.dtype())) return std::nullopt;
  const Numbers values(column.values);
  for (int64_t at = 0; at < column.values.size(); ++at) {
    if (column.categories ? values[at] == DataColumn::kNoCategory : std::isnan(values[at]))
      return at;
  }
  return std::nullopt;
}

DataColumn AsCategories(const DataColumn& column) {
  if (column.categories) return column;
  const Numbers values(column.values);
  std::map<double, int32_t> code_of;
  std::vector<std::string> categories;
  std::vector<int32_t> codes(column.values.size(), DataColumn::kNoCategory);
  for (int64_t row = 0; row < std::ssize(codes); ++row) {
    if (!std::isnan(values[row])) code_of[values[row]] = 0;
  }
  for (auto& [value, code] : code_of) {
    code = static_cast<int32_t>(categories.size());
    categories.push_back(SpellingOf(value));
  }
  for (int64_t row = 0; row < std::ssize(codes); ++row) {
    if (!std::isnan(values[row])) codes[row] = code_of[values[row]];
  }
  return {column.name, Tensor::Vector<int32_t>(codes), std::move(categories)};
}

std::vector<int32_t> MatchCategories(std::span<const std::string> own,
                                     std::span<const std::string> agreed) {
  std::map<std::string_view, int32_t> by_spelling;
  std::map<std::string, int32_t> by_key;
  for (int32_t i = 0; i < std::ssize(agreed); ++i) {
    by_spelling.emplace(agreed[i], i);
    by_key.emplace(CategoryKey(agreed[i]), i);
  }
  // Spellings that the site itself tells apart, as it does with --match-case, must not be joined.
  std::map<std::string, int> uses_of_key;
  for (const std::string& name : own) ++uses_of_key[CategoryKey(name)];
  std::vector<int32_t> positions;
  for (const std::string& name : own) {
    const std::string key = CategoryKey(name);
    if (const auto same = by_spelling.find(name); same != by_spelling.end()) {
      positions.push_back(same->second);
    } else if (const auto alike = by_key.find(key);
               alike != by_key.end() && uses_of_key[key] == 1) {
      positions.push_back(alike->second);
    } else {
      positions.push_back(DataColumn::kNoCategory);
    }
  }
  return positions;
}

}  // namespace muster::internal
