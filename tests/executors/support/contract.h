// What every stack of executors must do. Call these inside a Catch2 test.
#pragma once

#include <cstdint>

#include "muster/executors/executor.h"

namespace muster::testing {

struct Abilities {
  bool lambdas = true;
  // Below 0 if the stack has no placements.
  int64_t num_clients = -1;
};

void CheckExecutorContract(Executor& executor, const Abilities& abilities);

// Seeded random well-typed computations give what a serial evaluator gives.
void CheckRandomComputations(Executor& executor, const Abilities& abilities, int count = 60);

}  // namespace muster::testing
