// The folders that SplitPopulation writes.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "muster/learning/population.h"

namespace muster::internal {

// Where a client's examples lie under a worker's data root. The path tells how they were dealt out,
// so a run with another count, partition or seed finds none.
std::string ClientFolder(const Population& population, int64_t clients, int64_t client);

struct DriverData {
  PopulationData data;  // Without training examples.
  int64_t clients = 0;
  int64_t rows = 0;  // Of all the clients, for a table.
};

// From the driver's folder, or from the data that was split.
absl::StatusOr<DriverData> ReadDriverData(const Population& population);

}  // namespace muster::internal
