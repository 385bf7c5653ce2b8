// The random keys of the calls that one call makes.
#pragma once

#include <cstdint>

#include "absl/container/flat_hash_map.h"
#include "muster/base/random_key.h"

namespace muster::internal {

// Hands them out in the order of the computation's text, which is the same however the calls run.
class CallKeys {
 public:
  struct Callee {
    // A hash of the function that is called, with the functions that are passed to it.
    uint64_t identity = 0;
    bool is_intrinsic = false;
    bool reads_clock = false;
  };

  explicit CallKeys(const RandomKey& key) : key_(key) {}

  RandomKey Next(const Callee& callee);

 private:
  const RandomKey key_;
  uint64_t calls_ = 0;
  absl::flat_hash_map<uint64_t, uint64_t> calls_by_callee_;
  double time_used_ = 0;
};

}  // namespace muster::internal
