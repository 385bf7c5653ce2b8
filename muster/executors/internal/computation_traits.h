// What an executor must know of a computation before it runs it.
#pragma once

#include "muster/values/value.h"

namespace muster::internal {

// Each is true if any part of the computation is so, whether or not that part will run.
struct ComputationTraits {
  ComputationTraits& operator|=(const ComputationTraits& other);

  bool has_seeded_op = false;  // A random op with a seed of its own.
  bool reads_clock = false;
  bool needs_clients = false;  // Its result depends on how many clients there are.
  bool refers_to_data = false;
};

// Each thread remembers its latest answers, so asking again for each client costs little.
ComputationTraits TraitsOf(const Computation& computation);

// Those of the computations and the sequences in a value.
ComputationTraits TraitsOf(const Value& value);

// Whether using the value may call a resolver, which may block.
bool RefersToData(const Value& value);

}  // namespace muster::internal
