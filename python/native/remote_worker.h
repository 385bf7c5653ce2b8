// Invocations on the worker at an address.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "muster/base/support/lru_cache.h"
#include "muster/executors/factory.h"

namespace muster::python {

// Unlike a Context, it uploads a computation once for each number of clients, and sends no random
// key, so that the worker's own --seed decides the draws. Safe on any thread.
class RemoteWorker {
 public:
  explicit RemoteWorker(std::shared_ptr<ExecutorFactory> factory) : factory_(std::move(factory)) {}

  // Fails unless the worker answers.
  Pending<Value> Connect(const CancelToken& cancel);

  Pending<Value> Invoke(const Computation& function, const std::optional<Value>& argument,
                        int64_t num_clients, const CancelToken& cancel);

  // Ends the sessions, with what they hold.
  void Close() { uploads_.Clear(); }

 private:
  // Beyond these, the least recently used computations are dropped from the worker.
  static constexpr size_t kMostBytes = size_t{512} << 20;
  static constexpr size_t kMostUploads = 256;

  struct Upload {
    std::shared_ptr<Executor> executor;  // While it is held, no other can take its address.
    Handle function;
  };

  std::shared_ptr<ExecutorFactory> factory_;
  internal::LruCache<std::pair<const Executor*, Digest>, Upload> uploads_{kMostBytes};
};

}  // namespace muster::python
