// Synchronous code that waits without holding a thread.
#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <type_traits>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "muster/base/cancellation.h"
#include "muster/base/pending.h"
#include "muster/base/status.h"

namespace muster {
class Scheduler;
}  // namespace muster

namespace muster::internal {

class Coroutine;

// The most coroutines that a process has at once.
inline constexpr int kMaxCoroutines = 4096;

// Runs `task` on a stack of its own, on this thread until it ends or first sleeps, and after each
// sleep on a compute thread of `scheduler`. It must not throw, nor sleep while it holds a mutex or
// handles an exception. Past kMaxCoroutines, it fails with RESOURCE_EXHAUSTED and drops the task.
absl::Status StartCoroutine(std::shared_ptr<Scheduler> scheduler, absl::AnyInvocable<void()> task);

// StartCoroutine for a function that returns an absl::StatusOr.
template <typename Function, typename T = typename std::invoke_result_t<Function>::value_type>
Pending<T> RunAsCoroutine(std::shared_ptr<Scheduler> scheduler, Function function) {
  Promise<T> promise;
  Pending<T> result = promise.pending();
  MUSTER_RETURN_IF_ERROR(
      StartCoroutine(std::move(scheduler),
                     [promise = std::move(promise), function = std::move(function)]() mutable {
                       promise.Set(function());
                     }));
  return result;
}

// An event that happens once, for one sleeper.
class Wakeup {
 public:
  // Returns once Wake has been called. It suspends a coroutine, and blocks any other caller.
  void Sleep();

  // Safe on any thread, any number of times. The sleeper never runs inside it.
  void Wake();

 private:
  std::mutex mutex_;
  std::condition_variable was_woken_;
  bool woken_ = false;
  Coroutine* sleeper_ = nullptr;
};

// Sleeps until the result exists or `cancel` is cancelled. A result that comes later is dropped.
template <typename T>
absl::StatusOr<T> Await(Pending<T> pending, const CancelToken& cancel = {}) {
  if (pending.ready()) return std::move(pending).Wait();
  struct Slot {
    Wakeup wakeup;
    std::optional<absl::StatusOr<T>> result;
    std::atomic<bool> filled = false;
  };
  const auto slot = std::make_shared<Slot>();
  std::move(pending).OnReady([slot](absl::StatusOr<T> result) {
    slot->result = std::move(result);
    slot->filled = true;
    slot->wakeup.Wake();
  });
  const CancelRegistration on_cancel = cancel.OnCancel([slot] { slot->wakeup.Wake(); });
  slot->wakeup.Sleep();
  if (!slot->filled) return cancel.status();
  return *std::move(slot->result);
}

}  // namespace muster::internal
