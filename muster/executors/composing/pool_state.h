#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <string>

#include "muster/base/scheduler.h"
#include "muster/executors/composing/child.h"
#include "muster/executors/pool.h"

namespace muster::internal {

struct PoolSettings {
  std::shared_ptr<Executor> server;  // Merges what the children return.
  std::shared_ptr<Scheduler> scheduler;
  FaultOptions faults;
  std::function<std::vector<Worker>()> refresh;

  // If not null, it is told how much the children have aggregated.
  std::shared_ptr<TrafficObserver> observer;

  // The children share this process's threads and data. They cannot be lost, and there is no gain
  // in keeping more than two of them busy.
  bool in_process = false;
};

// A pool's settings, and what lasts from one of its passes to the next. Safe on any thread.
class PoolState {
 public:
  PoolState(Children children, PoolSettings settings);

  const PoolSettings& settings() const { return settings_; }

  // Tells this pool from every other, under whatever address it is reached. Never 0.
  int64_t id() const { return id_; }

  // Who the children are now.
  Children Refresh();

  // The numerics class of the calls that start in this pool. Empty until one has been chosen.
  std::string numerics() const;

  // Chooses the class, unless another pass has. Returns whether it did.
  bool SetNumericsOnce(const std::string& numerics);
  void ForgetNumerics();

 private:
  const PoolSettings settings_;
  const int64_t id_;
  mutable std::mutex mutex_;
  Children children_;
  std::string numerics_;
};

}  // namespace muster::internal
