#include "muster/learning/population.h"

#include <filesystem>

#include "muster/base/status.h"
#include "muster/base/support/log.h"
#include "muster/data/support/images.h"
#include "muster/learning/internal/federate.h"

namespace muster {
namespace {

absl::StatusOr<PopulationData> ReadFolder(const Population& population) {
  PopulationData data;
  const auto order_by_client =
      [&](std::span<const int32_t> labels) -> absl::StatusOr<std::vector<int64_t>> {
    const int64_t clients = population.clients.value_or(internal::kUsualClients);
    MUSTER_ASSIGN_OR_RETURN(const auto by_client,
                            DealExamples(labels, clients, population.partition, population.seed));
    std::vector<int64_t> order;
    data.train.starts = {0};
    for (const std::vector<int64_t>& own : by_client) {
      order.insert(order.end(), own.begin(), own.end());
      data.train.starts.push_back(std::ssize(order));
    }
    return order;
  };
  MUSTER_ASSIGN_OR_RETURN(data.train.all,
                          internal::ReadTrainingImages(population.data, order_by_client));
  MUSTER_ASSIGN_OR_RETURN(data.test, internal::ReadTestImages(population.data));
  const Examples& train = data.train.all;
  if (train.inputs.shape().AxesFrom(1) != data.test.inputs.shape().AxesFrom(1)) {
    return InvalidArgument("the training images in ", Quote(population.data), " are ",
                           train.inputs.TypeString(), ", but the test images are ",
                           data.test.inputs.TypeString());
  }
  data.classes = std::max(train.CountClasses(), data.test.CountClasses());
  return data;
}

absl::StatusOr<PopulationData> ReadFile(const Population& population) {
  MUSTER_ASSIGN_OR_RETURN(internal::DataTable table,
                          internal::ReadTable(population.data, population.table));
  absl::StatusOr<PopulationData> data = internal::Federate(table, population);
  if (!data.ok())
    return Error(data.status().code(), Quote(population.data), ": ", data.status().message());

  for (const std::string& note : table.notes) internal::LogWarning(note);
  const int64_t rows = data->train.all.size();
  internal::LogInfo(data->train.all.inputs.size() / rows, " features, and ", data->classes,
                    " classes in ", Quote(table.label.name), "; ", rows, " rows at ",
                    data->train.num_clients(), " clients, and ", data->test.size(), " for testing");
  return data;
}

}  // namespace

absl::StatusOr<PopulationData> ReadPopulation(const Population& population) try {
  std::error_code ignored;
  if (!std::filesystem::is_directory(population.data, ignored)) return ReadFile(population);
  if (population.table != TableOptions()) {
    return InvalidArgument(Quote(population.data),
                           " is a folder, and the options for columns and the test share are for "
                           "a CSV or an .npz file");
  }
  return ReadFolder(population);
} catch (const std::bad_alloc&) {
  return ResourceExhausted(Quote(population.data), " does not fit in memory");
}

}  // namespace muster
