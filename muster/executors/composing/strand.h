#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <utility>

#include "muster/base/scheduler.h"

namespace muster::internal {

// Runs tasks on the compute pool one at a time, in order, so that what they share needs no lock.
// Its owner bounds how many it posts. Safe on any thread.
class Strand : public std::enable_shared_from_this<Strand> {
 public:
  explicit Strand(std::shared_ptr<Scheduler> scheduler) : scheduler_(std::move(scheduler)) {}

  void Post(Scheduler::Task task) {
    const std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(task));
    if (!std::exchange(running_, true))
      scheduler_->Post([self = shared_from_this()] { self->Drain(); });
  }

 private:
  Scheduler::Task Next() {
    const std::lock_guard lock(mutex_);
    running_ = !tasks_.empty();
    if (!running_) return nullptr;
    Scheduler::Task task = std::move(tasks_.front());
    tasks_.pop_front();
    return task;
  }

  void Drain() {
    while (Scheduler::Task task = Next()) task();
  }

  const std::shared_ptr<Scheduler> scheduler_;
  std::mutex mutex_;
  std::deque<Scheduler::Task> tasks_;
  bool running_ = false;
};

}  // namespace muster::internal
