#include "muster/service/internal/work_queue.h"

#include <utility>

namespace muster::internal {

void WorkQueue::Post(Scheduler::Task task) {
  std::unique_lock lock(mutex_);
  tasks_.push_back(std::move(task));
  if (threads_ > 0) {
    if (!watching_) Watch();
    return;
  }
  ++threads_;
  lock.unlock();
  AddThread();
}

void WorkQueue::AddThread() {
  Scheduler::Default()->PostBlocking([self = shared_from_this()] { self->Drain(); });
}

void WorkQueue::Drain() {
  std::unique_lock lock(mutex_);
  while (!tasks_.empty()) {
    Scheduler::Task task = std::move(tasks_.front());
    tasks_.pop_front();
    ++started_;
    lock.unlock();
    std::exchange(task, nullptr)();
    lock.lock();
  }
  --threads_;
}

void WorkQueue::Watch() {
  constexpr absl::Duration kPatience = absl::Milliseconds(5);
  watching_ = true;
  watchdog_ = Timer(kPatience, [weak = weak_from_this(), started = started_] {
    if (const auto self = weak.lock()) self->CheckProgress(started);
  });
}

void WorkQueue::CheckProgress(uint64_t started_before) {
  const std::lock_guard lock(mutex_);
  watching_ = false;
  if (tasks_.empty()) return;
  if (started_ == started_before && threads_ < kMostThreads) {
    ++threads_;
    AddThread();
  }
  Watch();
}

}  // namespace muster::internal
