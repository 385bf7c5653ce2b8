// The threads on which Muster works.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"

namespace muster {

// Two bounded pools: one that computes, and one for code that may block. Threads start when they
// are first needed. All methods are safe on any thread. Tasks must not throw.
class Scheduler {
 public:
  using Task = absl::AnyInvocable<void()>;

  // The most blocking tasks that run at once; further ones wait their turn.
  static constexpr int kBlockingThreads = 64;

  // `threads` is the size of the compute pool. Below 1, it is UsableCores().
  explicit Scheduler(int threads = 0);

  // Waits for all tasks, and for those that they post. If it runs in one, they finish after it.
  ~Scheduler();

  // The scheduler of everything that is not given another. It is never destroyed.
  static const std::shared_ptr<Scheduler>& Default();

  // The cores that this process may use, by its affinity mask and its cgroup's quota.
  static int UsableCores();

  int threads() const;

  // Queues a task that never blocks.
  void Post(Task task);

  // Queues a task that may block.
  void PostBlocking(Task task);

  // Calls `tile` for each of 0 to count - 1, and returns when all are done. The caller does the
  // work, and compute threads that are idle help, so it is safe inside a task. An exception from a
  // tile is thrown again here.
  void ParallelFor(int64_t count, absl::FunctionRef<void(int64_t)> tile);

 private:
  class Pool;
  std::unique_ptr<Pool> compute_;
  std::unique_ptr<Pool> blocking_;
};

}  // namespace muster
