#include "muster/learning/training/run_data.h"

#include <algorithm>
#include <cmath>

#include "muster/base/status.h"
#include "muster/base/support/log.h"
#include "muster/data/support/table.h"
#include "muster/learning/internal/data_digests.h"
#include "muster/learning/internal/federate.h"
#include "muster/learning/support/batch_layout.h"

namespace muster::internal {
namespace {

constexpr double kUsualClientTestShare = 0.2;

absl::StatusOr<double> ClientTestShare(const TrainingOptions& options) {
  const double share =
      options.client_test_share.value_or(options.local.empty() ? 0 : kUsualClientTestShare);
  if (!(share >= 0 && share < 1)) {
    return InvalidArgument("--client-test-share must be at least 0 and below 1, not ", share);
  }
  if (share > 0 && options.data_on_workers) {
    return InvalidArgument(
        "clients cannot set examples aside when the workers hold them; give --client-test-share 0");
  }
  return share;
}

// The split of a table has its scaling, its categories and its test rows from the clients' rows.
absl::Status CheckRevealsNothing(const ClientColumns& data) {
  const bool is_from_folder =
      data.encoding.elements().empty() ||
      (!data.are_arrays() && data.encoding[1] == Tensor::Vector<std::string>({kPixelsFeature}));
  if (is_from_folder) return absl::OkStatus();
  return InvalidArgument(
      "a private run cannot use the split of a CSV or an .npz file, since its scaling and its test "
      "set come from the clients' rows; train on the file itself");
}

absl::StatusOr<DriverData> ReadHeldData(const TrainingOptions& options, const Type* batch) {
  Population population = options.population;
  if (options.privacy) population.is_private = true;
  if (!options.data_on_workers) {
    MUSTER_ASSIGN_OR_RETURN(const ClientColumns data, ReadColumns(population, batch));
    return DriverData{data, data.num_clients(), data.starts.back()};
  }
  MUSTER_ASSIGN_OR_RETURN(DriverData driver, ReadDriverData(population, batch));
  if (population.is_private) MUSTER_RETURN_IF_ERROR(CheckRevealsNothing(driver.data));
  if (population.table.labels == TableOptions::Labels::kNumbers && driver.data.classes > 0 &&
      batch == nullptr) {
    return InvalidArgument("the split's labels are classes; give --regression to `muster split`");
  }
  if (population.table.standardize.value_or(false) && driver.data.is_for_model) {
    LogWarning(
        "the split was made for a model file, so --standardize has no effect here; `muster split` "
        "takes it");
  }
  return driver;
}

}  // namespace

RunData::RunData(const TrainingOptions& options, DriverData held, double client_test_share)
    : options_(options),
      held_(std::move(held)),
      client_test_share_(client_test_share),
      folder_(ClientsFolder(options.population, held_.clients)) {}

absl::StatusOr<RunData> RunData::Read(const TrainingOptions& options, const Type* batch) {
  MUSTER_ASSIGN_OR_RETURN(const double share, ClientTestShare(options));
  MUSTER_ASSIGN_OR_RETURN(DriverData held, ReadHeldData(options, batch));
  return RunData(options, std::move(held), share);
}

RunData RunData::AtSites(const TrainingOptions& options, SiteClients sites) {
  const BatchLayout layout(sites.batch);
  std::vector<Value> columns;
  for (const BatchColumn& column : layout.columns) {
    Shape shape = column.row.WithLeading(0);
    std::ranges::replace(shape, PartialShape::kUnknown, 0);
    columns.emplace_back(*Tensor::Allocate(column.dtype, shape));
  }
  DriverData held{{.test = Value::Tuple(std::move(columns), layout.Names()),
                   .classes = sites.classes,
                   .encoding = sites.encoding},
                  std::ssize(sites.sites)};
  for (const SiteClients::Site& site : sites.sites) held.rows += site.rows;
  RunData data(options, std::move(held), 0);
  data.sites_ = std::move(sites);
  return data;
}

// A client's rows are in a random order, so it sets its last ones aside. It keeps at least one.
int64_t RunData::TestRowsOf(int64_t client) const {
  const int64_t rows = columns().starts[client + 1] - columns().starts[client];
  return std::clamp<int64_t>(std::llround(client_test_share_ * static_cast<double>(rows)), 0,
                             std::max<int64_t>(rows - 1, 0));
}

std::vector<ClientData> RunData::Clients() const {
  std::vector<ClientData> clients(num_clients());
  const std::vector<int64_t>& starts = columns().starts;
  for (int64_t client = 0; client < num_clients(); ++client) {
    if (!options_.data_on_workers) {
      const int64_t rows = starts[client + 1] - starts[client] - TestRowsOf(client);
      clients[client].columns = RowsOf(columns().train, starts[client], rows);
      continue;
    }
    clients[client].reference = [this, client] {
      const std::string files = PinnedClientUri(folder_, client, digests_[client]);
      return Computation::Data{.uri = Concat(files, "#batch=", options_.batch_size)};
    };
  }
  return clients;
}

std::vector<ClientData> RunData::ClientTests() const {
  std::vector<ClientData> tests(client_test_share_ > 0 ? num_clients() : 0);
  for (int64_t client = 0; client < std::ssize(tests); ++client) {
    const int64_t rows = TestRowsOf(client);
    tests[client].columns = RowsOf(columns().train, columns().starts[client + 1] - rows, rows);
  }
  return tests;
}

CheckpointFolder::Settings RunData::Settings() const {
  if (sites_) return {};  // The trainer compares what the sites are asked for.
  const Population population = WithClientColumn(options_.population).value_or(options_.population);
  const TableOptions& table = population.table;
  CheckpointFolder::Settings settings = {
      {"label-column", NormalColumnName(table.label_column)},
      {"client-column", NormalColumnName(table.client_column)},
      {"test-share", table.test_share ? Concat(*table.test_share) : ""},
      {"client-test-share", client_test_share_ > 0 ? Concat(client_test_share_) : ""},
      {"partition", population.partition.ToString()},
      {"data-on-workers", Concat(options_.data_on_workers)}};
  // A digest would tell whether someone took part.
  if (options_.privacy) return settings;
  // It comes last, because the other settings change the data's order.
  const Value examples =
      Value::Tuple({columns().train, Tensor::Vector<int64_t>(columns().starts), columns().test});
  settings.emplace_back("data", examples.ComputeDigest().ToString());
  return settings;
}

absl::Status RunData::IdentifyWorkersData(const Context& context, const CancelToken& cancel,
                                          Trainer& trainer) {
  if (!options_.data_on_workers) return absl::OkStatus();
  const Value& stored = trainer.attachment();
  const bool has_digests = stored.CheckType(Type::Tensor(DType::kInt64, {-1, 2})).ok();
  const ClientDigests resumed = has_digests ? DigestsIn(stored.tensor()) : ClientDigests();
  const ExpectedData expected{.folder = folder_,
                              .clients = num_clients(),
                              .batch = trainer.model().batch,
                              .driver = DigestOfDriverData(columns()),
                              .written = held_.digests,
                              .resumed = resumed};
  MUSTER_ASSIGN_OR_RETURN(digests_, internal::IdentifyWorkersData(context, expected, cancel));
  if (!options_.privacy) trainer.set_attachment(DigestsAsTensor(digests_));
  return absl::OkStatus();
}

}  // namespace muster::internal
