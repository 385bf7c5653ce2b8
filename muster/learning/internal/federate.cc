#include "muster/learning/internal/federate.h"

#include <algorithm>

#include "muster/base/status.h"

namespace muster::internal {
namespace {

using Rows = std::vector<int64_t>;

constexpr double kUsualTestShare = 0.2;
constexpr int64_t kUsualRowsAClient = 50;
constexpr int64_t kFewestClients = 10;

absl::StatusOr<HeldOut> HoldOut(const DataTable& table, Rows rows, const Population& population) {
  std::optional<double> share = population.table.test_share;
  if (table.test_rows > 0 && share) {
    return InvalidArgument("it has test arrays of its own, so --test-share does not apply");
  }
  const auto first_test = std::ranges::lower_bound(rows, table.num_rows() - table.test_rows);
  const Rows own_test(first_test, rows.end());
  rows.erase(first_test, rows.end());
  if (rows.empty()) return InvalidArgument("it has no usable rows for training");
  MUSTER_ASSIGN_OR_RETURN(
      HeldOut parts,
      HoldOutExamples(table.label.CodesAt(rows),
                      table.client ? table.client->CodesAt(rows) : std::vector<int32_t>(),
                      table.test_rows > 0 ? 0 : share.value_or(kUsualTestShare), population.seed));
  for (int64_t& row : parts.train) row = rows[row];
  for (int64_t& row : parts.test) row = rows[row];
  parts.test.insert(parts.test.end(), own_test.begin(), own_test.end());
  return parts;
}

// The rows of each client.
absl::StatusOr<std::vector<Rows>> Deal(const DataTable& table, const Rows& train,
                                       const Population& population) {
  if (!table.client) {
    const int64_t size = std::ssize(train);
    const int64_t usual = std::clamp(size / kUsualRowsAClient, kFewestClients, kUsualClients);
    MUSTER_ASSIGN_OR_RETURN(
        std::vector<Rows> by_client,
        DealExamples(table.label.CodesAt(train), population.clients.value_or(std::min(usual, size)),
                     population.partition, population.seed));
    for (Rows& own : by_client) {
      for (int64_t& row : own) row = train[row];
    }
    return by_client;
  }
  std::vector<Rows> by_client(table.client->categories->size());
  for (const int64_t row : train)
    by_client[table.client->values.data<int32_t>()[row]].push_back(row);
  std::erase_if(by_client, std::ranges::empty);
  if (population.clients.value_or(std::ssize(by_client)) != std::ssize(by_client) ||
      population.partition.kind != Partition::Kind::kIid) {
    return InvalidArgument("the column ", Quote(table.client->name), " already gives ",
                           by_client.size(), " clients, so --clients and --partition do not apply");
  }
  return by_client;
}

}  // namespace

absl::StatusOr<PopulationData> Federate(DataTable& table, const Population& population) {
  MUSTER_ASSIGN_OR_RETURN(Rows usable, ScreenTable(table, population.table.missing));
  MUSTER_ASSIGN_OR_RETURN(HeldOut parts, HoldOut(table, std::move(usable), population));
  MUSTER_ASSIGN_OR_RETURN(const std::vector<Rows> by_client, Deal(table, parts.train, population));

  PopulationData data{.train = {.starts = {0}}};
  Rows order;
  for (const Rows& own : by_client) {
    order.insert(order.end(), own.begin(), own.end());
    data.train.starts.push_back(std::ssize(order));
  }
  order.insert(order.end(), parts.test.begin(), parts.test.end());

  MUSTER_ASSIGN_OR_RETURN(const EncodedTable encoded,
                          EncodeTable(table, order, std::move(parts.train)));
  data.train.all = encoded.examples.Rows(0, data.train.starts.back());
  data.test = encoded.examples.Rows(data.train.starts.back(), std::ssize(parts.test));
  data.classes = encoded.classes;
  data.encoding = encoded.encoding;
  return data;
}

}  // namespace muster::internal
