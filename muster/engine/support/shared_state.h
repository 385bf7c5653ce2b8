// State that outlives a run, and that runs share: that of a served function, or of a device.
#pragma once

#include <list>
#include <memory>
#include <mutex>

#include "muster/base/support/coroutine.h"
#include "muster/engine/support/run_context.h"

namespace muster::internal {

// One lock guards the resources and every object in them, so their kernels need none of their own.
// A plan holds it only across stateful instructions, and never while it waits.
class SharedState {
 public:
  std::mutex mutex;
  Resources resources;
};

// Takes or gives up the lock of the run's shared state, if it has any.
inline void HoldSharedState(RunContext& run, bool hold) {
  if (run.site.shared == nullptr || run.holds_shared == hold) [[likely]]
    return;
  run.holds_shared = hold;
  hold ? run.site.shared->mutex.lock() : run.site.shared->mutex.unlock();
}

// A condition variable for an object in shared state. Both methods need the lock.
class WaitList {
 public:
  // Gives up the lock until the next WakeAll. Fails if the run is cancelled first.
  absl::Status Wait(RunContext& run);

  void WakeAll();

 private:
  std::list<std::shared_ptr<Wakeup>> waiters_;
};

}  // namespace muster::internal
