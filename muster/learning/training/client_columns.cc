#include "muster/learning/training/client_columns.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <numeric>

#include "muster/base/status.h"
#include "muster/base/support/log.h"
#include "muster/data/support/images.h"
#include "muster/data/support/named_arrays.h"
#include "muster/data/support/numbers.h"
#include "muster/learning/internal/federate.h"
#include "muster/learning/support/batch_layout.h"

namespace muster::internal {
namespace {

// Beyond this size, inputs usually make SGD diverge.
constexpr double kLargeInput = 100;
// A flat row of so many bytes may be a small image.
constexpr int64_t kFewestPixels = 64;

// One more than the greatest label, if they all could number classes. Otherwise 0.
int32_t CountClasses(const Tensor& labels) {
  const Numbers values(labels);
  double greatest = 0;
  for (int64_t i = 0; i < labels.size(); ++i) {
    const double label = values[i];
    if (!(label >= 0 && label < Examples::kMaxClasses && label == std::trunc(label))) return 0;
    greatest = std::max(greatest, label);
  }
  return static_cast<int32_t>(greatest) + 1;
}

// Labels that were read as written are numbers. For a model that takes classes, each is its class.
void TakeLabelsAsClasses(PopulationData& data) {
  const int32_t in_train = CountClasses(data.train.all.labels);
  const int32_t in_test = CountClasses(data.test.labels);
  if (in_train == 0 || in_test == 0) return;
  data.classes = std::max(in_train, in_test);
  for (Tensor* labels : {&data.train.all.labels, &data.test.labels}) {
    const std::span<const float> numbers = labels->values<float>();
    *labels = Tensor::Vector<int32_t>(std::vector<int32_t>(numbers.begin(), numbers.end()));
  }
  if (std::ranges::count(data.train.all.labels.values<int32_t>(), 0) == 0) {
    LogWarning("no label is 0, and the model gets the labels as they are, up to ", data.classes - 1,
               "; naming their column in --category-columns would count them from 0");
  }
  std::vector<int64_t> classes(data.classes);
  std::iota(classes.begin(), classes.end(), 0);
  const Value& old = data.encoding;
  data.encoding = Value::Tuple({Tensor::Vector<int64_t>(classes), old[1], old[2], old[3]},
                               {"classes", "features", "offset", "scale"});
}

void WarnOfLargeInputs(const Tensor& inputs, const BatchColumn& wanted) {
  if (inputs.dtype() != DType::kFloat32 || !IsFloating(wanted.dtype)) return;
  const auto [least, greatest] = std::ranges::minmax(inputs.values<float>());
  if (std::max(-least, greatest) <= kLargeInput) return;
  LogWarning("the model gets the numbers as they are in the file, from ", least, " to ", greatest,
             "; --standardize would scale them");
}

absl::StatusOr<ClientColumns> ColumnsOfTable(absl::StatusOr<DataTable> table,
                                             const Population& population,
                                             const BatchLayout& layout) {
  MUSTER_RETURN_IF_ERROR(InFile(table.status(), population.data));
  MUSTER_ASSIGN_OR_RETURN(PopulationData data, FederateFile(std::move(table), population));
  // Both of the next steps look at the clients' rows.
  if (population.is_private) return ClientColumns::Of(std::move(data));
  const Tensor& labels = data.test.labels;
  if (const BatchColumn* const wanted = layout.labels();
      wanted != nullptr && population.table.labels == TableOptions::Labels::kAsWritten &&
      data.classes == 0 && labels.rank() == 1 &&
      (IsInteger(wanted->dtype) || wanted->row.ElementCount() != 1)) {
    TakeLabelsAsClasses(data);
  }
  if (!*population.table.standardize) WarnOfLargeInputs(data.train.all.inputs, layout.inputs());
  return ClientColumns::Of(std::move(data));
}

// Bytes that use most of their range, in rows that could be images, for a model that takes floats.
bool HoldsPixels(const Tensor& array, const BatchColumn& wanted) {
  return array.dtype() == DType::kUInt8 && IsFloating(wanted.dtype) &&
         (array.rank() >= 3 || wanted.row.rank() >= 2 ||
          array.size() >= kFewestPixels * array.dim(0)) &&
         std::ranges::max(array.values<uint8_t>()) > 127;
}

absl::StatusOr<Tensor> GatherRows(const Tensor& array, std::span<const int64_t> rows) {
  MUSTER_ASSIGN_OR_RETURN(
      Tensor gathered,
      Tensor::Allocate(array.dtype(), array.shape().AxesFrom(1).WithLeading(std::ssize(rows))));
  const size_t width = array.byte_size() / array.dim(0);
  for (size_t i = 0; i < rows.size(); ++i) {
    std::memcpy(gathered.mutable_bytes() + i * width, array.bytes() + rows[i] * width, width);
  }
  return gathered;
}

absl::StatusOr<RowOrder> OrderArrays(const PickedArrays& arrays, const Population& population) {
  const DataColumn& label = arrays.columns[arrays.label];
  RowFacts facts{std::vector<int32_t>(label.values.dim(0)), arrays.test_rows};
  if (population.partition.reads_labels()) {
    absl::StatusOr<std::vector<int32_t>> classes = ClassesOfLabels(label.values);
    MUSTER_RETURN_IF_ERROR(Annotate(classes.status(), "--partition deals by the array ",
                                    Quote(label.name), "; --label-column chooses"));
    facts.classes = *std::move(classes);
  }
  if (arrays.client) {
    const std::span<const int32_t> owners = arrays.client->values.values<int32_t>();
    facts.owners.assign(owners.begin(), owners.end());
  }
  return OrderRows(facts, population, Dealing::kToClients);
}

absl::StatusOr<ClientColumns> ColumnsOfArrays(const PickedArrays& arrays,
                                              const Population& population,
                                              const BatchLayout& layout) {
  MUSTER_ASSIGN_OR_RETURN(RowOrder order, OrderArrays(arrays, population));
  const DataColumn& label = arrays.columns[arrays.label];
  std::vector<Value> columns;
  std::vector<std::string> names;
  std::vector<double> scales;
  for (size_t i = 0; i < arrays.columns.size(); ++i) {
    const DataColumn& column = arrays.columns[i];
    if (column.categories && (&column != &label || population.is_private)) {
      return InvalidArgument("the array ", Quote(column.name),
                             " holds texts, and the model takes numbers");
    }
    MUSTER_ASSIGN_OR_RETURN(columns.emplace_back(), GatherRows(column.values, order.rows));
    names.push_back(column.name);
    const bool is_pixels = HoldsPixels(column.values, layout.columns[i]);
    scales.push_back(is_pixels ? 255 : 1);
    if (is_pixels && !population.is_private)
      LogInfo("the bytes of ", Quote(column.name), " are taken for pixels, and divided by 255");
  }
  const Value all = Value::Tuple(std::move(columns));
  const int64_t rows = order.train_rows();
  const int64_t test_rows = std::ssize(order.rows) - rows;
  LogReading(population, arrays.notes,
             Concat(rows, " rows at ", order.starts.size() - 1, " clients, and ", test_rows,
                    " for testing"));
  return ClientColumns{
      .train = RowsOf(all, 0, rows),
      .starts = std::move(order.starts),
      .test = RowsOf(all, rows, test_rows),
      .classes = IsInteger(label.values.dtype()) ? CountClasses(label.values) : 0,
      .encoding = Value::Tuple(
          {Tensor::Vector<std::string>(label.categories.value_or(std::vector<std::string>())),
           Tensor::Vector<std::string>(names),
           Tensor::Vector<double>(std::vector<double>(names.size())),
           Tensor::Vector<double>(scales)},
          {"classes", "features", "offset", "scale"})};
}

// Whether the user asked for something that only a table of features and labels has.
bool NeedsTable(const TableOptions& options) {
  return *options.standardize || options.missing != TableOptions::Missing::kError ||
         !options.category_columns.empty() || !options.number_columns.empty() || options.encoding ||
         options.header_row || options.last_row;
}

absl::StatusOr<ClientColumns> ReadFile(Population population, const BatchLayout& layout) {
  TableOptions& options = population.table;
  options.standardize = options.standardize.value_or(false);
  if (options.labels == TableOptions::Labels::kClasses)
    options.labels = TableOptions::Labels::kAsWritten;
  MUSTER_ASSIGN_OR_RETURN(std::string bytes, ReadAndUnzip(population.data));
  if (!IsZipArchive(bytes) || NeedsTable(options)) {
    MUSTER_RETURN_IF_ERROR(layout.CheckTakesExamples());
    return ColumnsOfTable(ParseTable(std::move(bytes), options), population, layout);
  }
  absl::StatusOr<std::vector<NpzEntry>> entries =
      DecodeNpz(std::exchange(bytes, {}), kMaxTableBytes);
  MUSTER_RETURN_IF_ERROR(InFile(entries.status(), population.data));
  const absl::StatusOr<PickedArrays> arrays = PickArrays(*entries, layout.Names(), options);
  // Arrays under other names, or one for each feature, may still make inputs and labels.
  if (absl::IsNotFound(arrays.status()) && layout.CheckTakesExamples().ok() &&
      entries->size() >= 2) {
    return ColumnsOfTable(TableOfArrays(*entries, options), population, layout);
  }
  MUSTER_RETURN_IF_ERROR(InFile(arrays.status(), population.data));
  absl::StatusOr<ClientColumns> columns = ColumnsOfArrays(*arrays, population, layout);
  MUSTER_RETURN_IF_ERROR(InFile(columns.status(), population.data));
  return columns;
}

absl::StatusOr<ClientColumns> ReadForModel(Population population, const BatchLayout& layout) {
  std::error_code ignored;
  if (!std::filesystem::is_directory(population.data, ignored)) {
    MUSTER_RETURN_IF_ERROR(CheckNoImageOptions(population));
    return ReadFile(std::move(population), layout);
  }
  MUSTER_RETURN_IF_ERROR(layout.CheckTakesExamples());
  if (!HasIdxImages(population.data))
    population.images = ImagesFor(layout.inputs().row, population.images);
  MUSTER_ASSIGN_OR_RETURN(PopulationData data, ReadPopulation(population));
  return ClientColumns::Of(std::move(data));
}

}  // namespace

ClientColumns ClientColumns::Of(PopulationData data) {
  return {.train = data.train.starts.empty() ? Value() : data.train.all.Columns(),
          .starts = std::move(data.train.starts),
          .test = data.test.Columns(),
          .classes = data.classes,
          .encoding = std::move(data.encoding)};
}

Value ClientColumns::Client(int64_t client) const {
  return RowsOf(train, starts[client], starts[client + 1] - starts[client]);
}

Value RowsOf(const Value& columns, int64_t first, int64_t count) {
  std::vector<Value> parts;
  for (const Value& column : columns.elements())
    parts.emplace_back(column.tensor().Rows(first, count));
  return Value::Tuple(std::move(parts), columns.names());
}

absl::StatusOr<ClientColumns> ReadColumns(const Population& population, const Type* batch) try {
  if (batch == nullptr) {
    MUSTER_ASSIGN_OR_RETURN(PopulationData data, ReadPopulation(population));
    return ClientColumns::Of(std::move(data));
  }
  MUSTER_ASSIGN_OR_RETURN(Population plain, WithClientColumn(population));
  MUSTER_ASSIGN_OR_RETURN(ClientColumns columns,
                          ReadForModel(std::move(plain), BatchLayout(*batch)));
  columns.is_for_model = true;
  return columns;
} catch (const std::bad_alloc&) {
  return ResourceExhausted(Quote(population.data), " does not fit in memory");
}

}  // namespace muster::internal
