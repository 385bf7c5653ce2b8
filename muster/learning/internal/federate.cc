#include "muster/learning/internal/federate.h"

#include <algorithm>
#include <set>

#include "muster/base/status.h"
#include "muster/base/support/log.h"
#include "muster/data/support/numbers.h"

namespace muster::internal {
namespace {

using Rows = std::vector<int64_t>;

constexpr double kUsualTestShare = 0.2;
constexpr int64_t kUsualRowsAClient = 50;
constexpr int64_t kFewestClients = 10;

// A test set of some rows from every client would tell of them all, outside the accounting.
absl::StatusOr<HeldOut> HoldOutClients(std::span<const int32_t> owners, double share,
                                       uint64_t seed) {
  const std::vector<int32_t> one_class(std::ranges::max(owners) + 1);
  MUSTER_ASSIGN_OR_RETURN(const HeldOut clients, HoldOutExamples(one_class, {}, share, seed));
  std::vector<bool> is_tested(one_class.size());
  for (const int64_t client : clients.test) is_tested[client] = true;
  std::vector<Rows> by_client(one_class.size());
  for (int64_t row = 0; row < std::ssize(owners); ++row) by_client[owners[row]].push_back(row);
  HeldOut parts;
  // Each client is shuffled apart. In one shuffle of all, a client's size would change the order of
  // every other's rows, and so their updates.
  for (size_t client = 0; client < by_client.size(); ++client) {
    const Rows& own = by_client[client];
    MUSTER_ASSIGN_OR_RETURN(const HeldOut shuffled,
                            HoldOutExamples(std::vector<int32_t>(own.size()), {}, 0, seed));
    Rows& part = is_tested[client] ? parts.test : parts.train;
    for (const int64_t position : shuffled.train) part.push_back(own[position]);
  }
  return parts;
}

absl::StatusOr<HeldOut> HoldOut(const RowFacts& facts, const Population& population) {
  const std::optional<double> share = population.table.test_share;
  if (facts.test_rows > 0 && share) {
    return InvalidArgument("it has a test set of its own, so --test-share does not apply");
  }
  const int64_t rows = std::ssize(facts.classes);
  const int64_t first_test = rows - facts.test_rows;
  if (first_test == 0) return InvalidArgument("it has no usable rows for training");
  const double held = facts.test_rows > 0 ? 0 : share.value_or(kUsualTestShare);
  MUSTER_ASSIGN_OR_RETURN(
      HeldOut parts, population.is_private && !facts.owners.empty()
                         ? HoldOutClients(facts.owners, held, population.seed)
                         : HoldOutExamples(std::span(facts.classes).first(first_test), facts.owners,
                                           held, population.seed));
  for (int64_t row = first_test; row < rows; ++row) parts.test.push_back(row);
  return parts;
}

absl::StatusOr<std::vector<Rows>> DealByPartition(const RowFacts& facts, const Rows& train,
                                                  const Population& population) {
  const int64_t size = std::ssize(train);
  const int64_t usual = std::clamp(size / kUsualRowsAClient, kFewestClients, kUsualClients);
  std::vector<int32_t> classes;
  for (const int64_t row : train) classes.push_back(facts.classes[row]);
  MUSTER_ASSIGN_OR_RETURN(std::vector<Rows> by_client,
                          DealExamples(classes, population.clients.value_or(std::min(usual, size)),
                                       population.partition, population.seed));
  for (Rows& own : by_client) {
    for (int64_t& row : own) row = train[row];
  }
  return by_client;
}

absl::StatusOr<std::vector<Rows>> DealByOwner(const RowFacts& facts, const Rows& train,
                                              const Population& population) {
  std::vector<Rows> by_client(std::ranges::max(facts.owners) + 1);
  for (const int64_t row : train) by_client[facts.owners[row]].push_back(row);
  std::erase_if(by_client, std::ranges::empty);
  if (population.clients.value_or(std::ssize(by_client)) != std::ssize(by_client) ||
      population.partition.kind != Partition::Kind::kIid) {
    return InvalidArgument("the column ", Quote(population.table.client_column), " already gives ",
                           by_client.size(), " clients, so --clients and --partition do not apply");
  }
  return by_client;
}

// Labels of several numbers are dealt by the first.
absl::StatusOr<std::vector<int32_t>> ClassesAt(const DataColumn& label, const Rows& rows) {
  if (label.categories) return label.CodesAt(rows);
  const Numbers values(label.values);
  const int64_t width = label.width();
  std::vector<double> numbers;
  for (const int64_t row : rows) numbers.push_back(values[row * width]);
  return ClassesOfLabels(Tensor::Vector<double>(numbers));
}

// Leaves the column with only those categories that these rows have. Other rows then have none.
void KeepCategoriesOf(std::span<const int64_t> rows, DataColumn& column) {
  if (!column.categories) return;
  const std::vector<int32_t> present = column.CodesAt(rows);
  std::vector<int32_t> new_codes(column.categories->size(), DataColumn::kNoCategory);
  std::vector<std::string> kept;
  for (const int32_t code : std::set(present.begin(), present.end())) {
    if (code == DataColumn::kNoCategory) continue;
    new_codes[code] = static_cast<int32_t>(kept.size());
    kept.push_back((*column.categories)[code]);
  }
  column.categories = std::move(kept);
  column.values.MakeUnique();
  for (int32_t& code : column.values.mutable_values<int32_t>()) {
    if (code != DataColumn::kNoCategory) code = new_codes[code];
  }
}

// The saved encoding would otherwise show a category that only one client has. A row whose class is
// not in the test set is left out.
absl::Status KeepWhatTestRowsShow(DataTable& table, RowOrder& order) {
  const Rows test(order.rows.begin() + order.train_rows(), order.rows.end());
  if (test.empty())
    return InvalidArgument(
        "a private run needs test rows, from which it takes the scaling and the classes");
  for (DataColumn& column : table.features) KeepCategoriesOf(test, column);
  if (!table.label.categories) return absl::OkStatus();
  KeepCategoriesOf(test, table.label);
  if (table.label.categories->size() < 2) {
    return InvalidArgument(
        "a private run takes the classes from the test rows, which have only one; see "
        "--test-share");
  }
  RowOrder kept{.starts = {0}};
  for (size_t client = 0; client + 1 < order.starts.size(); ++client) {
    std::copy_if(order.rows.begin() + order.starts[client],
                 order.rows.begin() + order.starts[client + 1], std::back_inserter(kept.rows),
                 [&](int64_t row) {
                   return table.label.values.data<int32_t>()[row] != DataColumn::kNoCategory;
                 });
    kept.starts.push_back(std::ssize(kept.rows));
  }
  kept.rows.insert(kept.rows.end(), test.begin(), test.end());
  order = std::move(kept);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<RowOrder> OrderRows(const RowFacts& facts, const Population& population,
                                   Dealing dealing) {
  MUSTER_ASSIGN_OR_RETURN(HeldOut parts, HoldOut(facts, population));
  std::vector<Rows> by_client;
  if (!facts.owners.empty()) {
    MUSTER_ASSIGN_OR_RETURN(by_client, DealByOwner(facts, parts.train, population));
  } else if (dealing == Dealing::kToClients) {
    MUSTER_ASSIGN_OR_RETURN(by_client, DealByPartition(facts, parts.train, population));
  } else {
    std::ranges::sort(parts.test);
    std::ranges::sort(by_client.emplace_back(std::move(parts.train)));
  }
  RowOrder order{.starts = {0}};
  for (const Rows& own : by_client) {
    order.rows.insert(order.rows.end(), own.begin(), own.end());
    order.starts.push_back(std::ssize(order.rows));
  }
  order.rows.insert(order.rows.end(), parts.test.begin(), parts.test.end());
  return order;
}

absl::StatusOr<PopulationData> Federate(DataTable& table, const Population& population,
                                        Dealing dealing) {
  MUSTER_ASSIGN_OR_RETURN(const Rows usable, ScreenTable(table, population.table));
  const auto first_test = std::ranges::lower_bound(usable, table.num_rows() - table.test_rows);
  RowFacts facts{.test_rows = usable.end() - first_test};
  MUSTER_ASSIGN_OR_RETURN(facts.classes, ClassesAt(table.label, usable));
  if (table.client) facts.owners = table.client->CodesAt({usable.begin(), first_test});
  MUSTER_ASSIGN_OR_RETURN(RowOrder order, OrderRows(facts, population, dealing));
  for (int64_t& row : order.rows) row = usable[row];

  if (population.is_private) MUSTER_RETURN_IF_ERROR(KeepWhatTestRowsShow(table, order));
  const int64_t train_rows = order.train_rows();
  const auto boundary = order.rows.begin() + train_rows;
  Rows measured =
      population.is_private ? Rows(boundary, order.rows.end()) : Rows(order.rows.begin(), boundary);
  MUSTER_ASSIGN_OR_RETURN(const EncodedTable encoded,
                          EncodeTable(table, order.rows, std::move(measured), population.table));
  return PopulationData{
      .train = {encoded.examples.Rows(0, train_rows), std::move(order.starts)},
      .test = encoded.examples.Rows(train_rows, std::ssize(order.rows) - train_rows),
      .classes = encoded.classes,
      .encoding = encoded.encoding};
}

absl::StatusOr<Population> WithClientColumn(Population population) {
  if (population.partition.kind != Partition::Kind::kColumn) return population;
  std::string& column = population.table.client_column;
  if (!column.empty() &&
      NormalColumnName(column) != NormalColumnName(population.partition.column)) {
    return InvalidArgument("--client-column and --partition name different columns");
  }
  column = std::exchange(population.partition, {}).column;
  return population;
}

absl::StatusOr<PopulationData> FederateFile(absl::StatusOr<DataTable> table,
                                            const Population& population, Dealing dealing) {
  MUSTER_RETURN_IF_ERROR(table.status());
  absl::StatusOr<PopulationData> data = Federate(*table, population, dealing);
  MUSTER_RETURN_IF_ERROR(InFile(data.status(), population.data));
  const int64_t rows = data->train.all.size();
  const std::string summary =
      Concat(data->test.inputs.shape().AxesFrom(1).ElementCount().value_or(0), " features, and ",
             data->classes > 0 ? Concat(data->classes, " classes") : "numbers", " in ",
             Quote(table->label.name), "; ", rows, " rows at ", data->train.num_clients(),
             " clients, and ", data->test.size(), " for testing");
  LogReading(population, table->notes, dealing == Dealing::kNone ? "" : summary);
  return data;
}

void LogReading(const Population& population, std::span<const std::string> notes,
                std::string_view summary) {
  if (population.is_private) {
    LogInfo("the test set is taken to be public, and no other example is described");
    return;
  }
  for (const std::string& note : notes) LogWarning(note);
  if (!summary.empty()) LogInfo(summary);
}

absl::Status CheckNoImageOptions(const Population& population) {
  if (!population.images.size && !population.images.channels) return absl::OkStatus();
  return InvalidArgument("--image-size is for a folder of PNG or JPEG images, and ",
                         Quote(population.data), " is none");
}

absl::Status InFile(const absl::Status& status, const std::string& path) {
  return status.ok() ? status : Error(status.code(), Quote(path), ": ", status.message());
}

}  // namespace muster::internal
