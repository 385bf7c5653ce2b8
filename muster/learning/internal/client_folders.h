#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

#include "muster/base/text.h"
#include "muster/learning/training.h"

namespace muster::internal {

// Where a client's examples lie under a worker's data root. The path tells how they were dealt out,
// so a run cannot train on the clients of another population by mistake.
inline std::string ClientFolder(const Population& population, int64_t client) {
  std::string partition = population.partition.ToString();
  std::ranges::replace(partition, ':', '-');
  return Concat(population.clients, "-clients-", partition, "-seed-", population.seed, "/", client);
}

}  // namespace muster::internal
