// Factories make a stack of executors for a number of clients.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "muster/engine/engine_options.h"
#include "muster/executors/executor.h"

namespace muster {

class DataResolver;
class TrafficObserver;

// How many participants each placement has. No entry for the clients means that there are none.
using Cardinalities = std::map<Placement, int64_t>;

// The number of clients that a value's members imply, if any do. Fails with INVALID_ARGUMENT for
// lists of differing lengths.
absl::StatusOr<Cardinalities> InferCardinalities(const Value& value);

// Where clients have run their loops over datasets. A step is one element of such a loop.
struct DeviceUse {
  std::string device;  // As in "cpu" or "cuda:0". Empty if it is not known.

  // These count only where there is a GPU: the steps that it ran, and those left to the CPU.
  int64_t device_steps = 0;
  int64_t cpu_steps = 0;
};

// All methods are safe on any thread.
class ExecutorFactory {
 public:
  virtual ~ExecutorFactory() = default;

  // A stack for these cardinalities, which other callers may share.
  virtual absl::StatusOr<std::shared_ptr<Executor>> Create(const Cardinalities& cardinalities) = 0;

  // Closes each stack that is kept, once, and forgets it. The factory still works afterwards.
  virtual void CleanUp() = 0;

  // The device of the latest clients, and the steps of all so far. Local factories and pools know.
  virtual DeviceUse device_use() const { return {}; }
};

using StackFunction =
    std::function<absl::StatusOr<std::shared_ptr<Executor>>(const Cardinalities&)>;

// Calls `make_stack`, under the factory's lock, once for each distinct cardinalities, and keeps the
// `max_stacks` most recently used. One that is dropped lives on for those who hold it. Refuses an
// unknown placement, and a cardinality below 1 or above Limits::max_clients.
std::shared_ptr<ExecutorFactory> MakeExecutorFactory(StackFunction make_stack,
                                                     size_t max_stacks = 16);

struct LocalOptions {
  // If set, every stack has this many clients, and another count is refused.
  std::optional<int64_t> num_clients;

  // The size of a compute pool of the factory's own. 0 uses `engine.scheduler`.
  int threads = 0;

  // The fewest consecutive clients that a thread takes. It never changes a result.
  int64_t clients_per_thread = 1;

  // The most children of one executor; at least 2. It never changes a result. If it is set, the
  // clients are divided among a tree of executors. If not, one executor runs them all, and a pool
  // builds a tree above 100 workers.
  std::optional<int> max_fanout;

  EngineOptions engine;

  // Both may be null. See muster/executors/data_resolver.h and muster/executors/observer.h.
  std::shared_ptr<const DataResolver> data_resolver;
  std::shared_ptr<TrafficObserver> observer;
};

// Stacks that run in this process, and share one cache of compiled graphs. Fails with
// INVALID_ARGUMENT for an option out of range.
absl::StatusOr<std::shared_ptr<ExecutorFactory>> MakeLocalExecutorFactory(
    LocalOptions options = {});

}  // namespace muster
