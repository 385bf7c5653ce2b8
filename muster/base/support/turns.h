// Tasks that take turns on one thread.
#pragma once

#include <cstddef>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"

namespace muster::internal {

class Coroutine;

// Each task has a stack of its own, and goes on only when its owner says so. So the tasks need no
// locks, and run in the same order every time. All must have ended before this is destroyed.
class Turns {
 public:
  // Runs the task until it yields or ends. It must not throw, and any wait of its own blocks the
  // thread. Fails as StartCoroutine does.
  absl::Status Start(absl::AnyInvocable<void()> task);

  // Called by a task. Returns in the next ResumeAll.
  void Yield();

  // Runs each task that has yielded, in order, until it yields again or ends.
  void ResumeAll();

  size_t yielded() const { return yielded_.size(); }

  // Whether a task is running.
  bool in_task() const { return in_task_; }

 private:
  std::vector<Coroutine*> yielded_;
  bool in_task_ = false;
};

// A counter for code that bounds its recursion. Each thread and each coroutine has its own, so ask
// again after anything that may have suspended the caller.
int& DepthOnThisStack();

}  // namespace muster::internal
