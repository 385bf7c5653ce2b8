#pragma once

#include <functional>
#include <memory>
#include <mutex>

#include "muster/base/scheduler.h"
#include "muster/executors/internal/child.h"
#include "muster/executors/pool.h"

namespace muster::internal {

struct Composition {
  std::shared_ptr<Executor> server;  // Merges what the children return.
  std::shared_ptr<Scheduler> scheduler;
  FaultOptions faults;
  std::function<std::vector<Worker>()> refresh;

  // The children share this process's threads and data. They cannot be lost, and there is no gain
  // in keeping more than two of them busy.
  bool in_process = false;
};

// A composition, and who its children are now. Safe on any thread.
class Roster {
 public:
  Roster(Children children, Composition composition)
      : composition_(std::move(composition)), children_(std::move(children)) {}

  const Composition& composition() const { return composition_; }
  Children Refresh();

 private:
  const Composition composition_;
  std::mutex mutex_;
  Children children_;
};

// Runs each pass as ranges on the children.
std::shared_ptr<PassRunner> MakeComposingRunner(Children children, Composition composition);

}  // namespace muster::internal
