#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "muster/base/scheduler.h"
#include "muster/engine/support/engine.h"
#include "muster/engine/support/shared_state.h"
#include "muster/service/server.h"

namespace muster::serving::internal {

// What the functions of one server, and its host's handles, run on. Safe on any thread.
class Runtime {
 public:
  explicit Runtime(const ServerOptions& options);

  // The key of a function's next run, on these arguments.
  RandomKey NextKey(const Computation& function, const Value& arguments);

  // Reserves the name of a variable or a queue.
  absl::Status ClaimName(std::string_view name);

  // Runs a leaf on the shared state, and blocks if it waits. Inside a CallableScope it also stops
  // when that is cancelled.
  absl::StatusOr<Value> RunForHost(const Computation& leaf, std::optional<Value> argument,
                                   const CancelToken& cancel = {});

  ::muster::internal::Engine engine;
  ::muster::internal::SharedState state;

  // Only its blocking pool is used. Callables that fill it then hold up no large message, which the
  // transport reads on the default scheduler's.
  Scheduler callables{1};

 private:
  const std::optional<uint64_t> seed_;
  std::atomic<uint64_t> runs_ = 0;
  std::mutex mutex_;
  std::set<std::string> names_;
};

// Marks this thread as running a callable, whose call has this token.
class CallableScope {
 public:
  explicit CallableScope(const CancelToken& cancel);
  CallableScope(const CallableScope&) = delete;
  CallableScope& operator=(const CallableScope&) = delete;
  ~CallableScope();
};

}  // namespace muster::serving::internal
