#pragma once

#include <vector>

#include "muster/executors/internal/cell.h"
#include "muster/executors/pool.h"

namespace muster::internal {

// Work that asks each child for its number of clients, and gives their sum. A child without a
// federating or composing executor has none. It fails, naming the child, if one does not answer.
Cell::Work SumClientsOf(std::vector<Worker> children);

}  // namespace muster::internal
