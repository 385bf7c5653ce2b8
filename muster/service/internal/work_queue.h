#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>

#include "muster/base/scheduler.h"
#include "muster/base/support/timer.h"

namespace muster::internal {

// Runs tasks that may block, in order, on one of the default scheduler's blocking threads. If a
// task holds the others up for a few milliseconds, a further thread passes it, up to kMostThreads.
// So a burst of quick tasks costs one thread and one wake-up. Safe on any thread.
class WorkQueue : public std::enable_shared_from_this<WorkQueue> {
 public:
  static constexpr int kMostThreads = 16;

  void Post(Scheduler::Task task);

 private:
  void AddThread();
  void Drain();
  void Watch();
  void CheckProgress(uint64_t started_before);

  std::mutex mutex_;
  std::deque<Scheduler::Task> tasks_;
  int threads_ = 0;
  uint64_t started_ = 0;
  bool watching_ = false;
  Timer watchdog_;
};

}  // namespace muster::internal
