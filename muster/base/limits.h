// Bounds on what computations and their data may ask of this process.
#pragma once

#include <cstdint>

#include "absl/status/status.h"

namespace muster {

// Work that would pass a limit fails, with a message that names the limit, and other work goes on.
struct Limits {
  // The memory of the whole process. 0 is nine tenths of what its cgroup, or else the machine, has.
  int64_t max_memory_bytes = 0;

  // One tensor; at most the default.
  int64_t max_tensor_bytes = int64_t{64} << 30;

  // Levels of a type, a value or a computation; at most the default.
  int64_t max_nesting = 256;

  // The elements of a tuple at all levels, counting one that is shared each time that it appears.
  int64_t max_tuple_elements = int64_t{1} << 24;

  // The nodes of a graph or function, once its calls are inlined.
  int64_t max_graph_nodes = 2'000'000;

  // A graph's functions, loops and datasets inside one another; at most 200.
  int64_t max_call_depth = 100;

  // The clients of one stack.
  int64_t max_clients = 100'000'000;

  // How long a reduction reads a dataset that is known to be endless, which may yet prove to be
  // empty or to fail.
  double max_endless_seconds = 3;
};

// Replaces the limits of the process, or fails with INVALID_ARGUMENT for one out of range. Call it
// while no other thread is in Muster, as at the start of `main`.
absl::Status SetLimits(const Limits& limits);

// Safe on any thread.
const Limits& GetLimits();

}  // namespace muster
