// From a table to the examples of clients.
#pragma once

#include "muster/data/support/table.h"
#include "muster/learning/population.h"

namespace muster::internal {

inline constexpr int64_t kUsualClients = 100;

// Screens the table, holds test rows out, deals the others to clients, and scales the features. It
// frees the table's features, and adds to its notes.
absl::StatusOr<PopulationData> Federate(DataTable& table, const Population& population);

}  // namespace muster::internal
