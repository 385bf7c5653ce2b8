#pragma once

#include <memory>
#include <vector>

#include "muster/engine/support/plan.h"

namespace muster::internal {

// What a node of kLoopOp runs.
struct Loop final : Object {
  std::shared_ptr<const Plan> body;
  // For each input: whether every iteration gets it, or only the first.
  std::vector<bool> invariant;
  int num_carried = 0;
};

}  // namespace muster::internal
