#include "muster/learning/population.h"

#include "muster/base/status.h"
#include "muster/base/support/log.h"
#include "muster/learning/internal/files.h"
#include "muster/learning/internal/images.h"
#include "muster/learning/internal/table.h"

namespace muster {
namespace {

absl::StatusOr<PopulationData> ReadFolder(const Population& population) {
  PopulationData data;
  MUSTER_ASSIGN_OR_RETURN(
      data.train, internal::ReadClientImages(population.data,
                                             population.clients.value_or(internal::kUsualClients),
                                             population.partition, population.seed));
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
  const auto in_file = [&](const absl::Status& status) {
    return Error(status.code(), Quote(population.data), ": ", status.message());
  };
  MUSTER_ASSIGN_OR_RETURN(std::string bytes,
                          internal::ReadAndUnzip(population.data, internal::kMaxTableBytes));
  absl::StatusOr<internal::DataTable> table =
      internal::ParseTable(std::move(bytes), population.table);
  if (!table.ok()) return in_file(table.status());
  absl::StatusOr<PopulationData> data = internal::Federate(*table, population);
  if (!data.ok()) return in_file(data.status());

  for (const std::string& note : table->notes) internal::LogWarning(note);
  const int64_t rows = data->train.all.size();
  internal::LogInfo(data->train.all.inputs.size() / rows, " features, and ", data->classes,
                    " classes in ", Quote(table->label.name), "; ", rows, " rows at ",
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
