#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>

#include "absl/time/time.h"

namespace muster::internal {

// Wakes threads that watch state which has locks of its own. A watcher reads `count`, looks at the
// state, and then waits with that count, so it misses no change. Safe on any thread.
class ChangeSignal {
 public:
  void Notify() {
    const std::lock_guard lock(mutex_);
    ++count_;
    changed_.notify_all();
  }

  uint64_t count() const {
    const std::lock_guard lock(mutex_);
    return count_;
  }

  // It also returns after a short while, since deadlines, tokens and a stream's backlog change
  // without a signal.
  void Wait(uint64_t seen) const {
    constexpr absl::Duration kLongest = absl::Milliseconds(50);
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, absl::ToChronoMilliseconds(kLongest), [&] { return count_ != seen; });
  }

 private:
  mutable std::mutex mutex_;
  mutable std::condition_variable changed_;
  uint64_t count_ = 0;
};

}  // namespace muster::internal
