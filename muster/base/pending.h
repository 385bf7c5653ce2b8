// A result that may not exist yet.
#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <type_traits>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"

namespace muster {

// FAILED_PRECONDITION where waiting for Muster's threads could last for ever: on one of its compute
// threads, and in a process that was forked after they started.
absl::Status CheckMayWait();

template <typename T>
class Promise;

// A T or an error, now or later. It has one consumer, so the result is moved and never copied: each
// of OnReady, Then and Wait uses the Pending up. Dropping it does not stop the work; a CancelToken
// does that. It may move between threads.
template <typename T>
class [[nodiscard]] Pending {
 public:
  using Callback = absl::AnyInvocable<void(absl::StatusOr<T>)>;

  // A result that is ready. This allocates nothing.
  Pending(absl::StatusOr<T> result) : ready_(std::move(result)) {}
  Pending(T value) : ready_(std::move(value)) {}
  Pending(absl::Status error) : ready_(std::move(error)) {}

  Pending(Pending&&) noexcept = default;
  Pending& operator=(Pending&&) noexcept = default;

  // Whether Wait would return at once.
  bool ready() const {
    if (ready_) return true;
    const std::lock_guard lock(state_->mutex);
    return state_->result.has_value();
  }

  // Calls `callback` once: here if the result is ready, and otherwise on the thread that sets it.
  // The callback must not block or throw.
  void OnReady(Callback callback) && {
    if (!ready_) {
      const std::shared_ptr<State> state = std::move(state_);
      const std::lock_guard lock(state->mutex);
      if (!state->result) {
        state->callback = std::move(callback);
        return;
      }
      ready_ = std::move(state->result);
    }
    callback(*std::move(ready_));
  }

  // Applies `next`, a function from T to absl::StatusOr<U>, as OnReady would. An error skips it.
  template <typename Next, typename U = typename std::invoke_result_t<Next, T>::value_type>
  Pending<U> Then(Next next) && {
    Promise<U> promise;
    Pending<U> out = promise.pending();
    std::move(*this).OnReady(
        [promise = std::move(promise), next = std::move(next)](absl::StatusOr<T> result) mutable {
          promise.Set(result.ok() ? next(*std::move(result)) : absl::StatusOr<U>(result.status()));
        });
    return out;
  }

  // Blocks until the result exists. Where it would have to, it first fails as CheckMayWait does.
  absl::StatusOr<T> Wait() && {
    if (ready_) return *std::move(ready_);
    const std::shared_ptr<State> state = std::move(state_);
    std::unique_lock lock(state->mutex);
    if (!state->result) {
      if (absl::Status allowed = CheckMayWait(); !allowed.ok()) return allowed;
    }
    state->was_set.wait(lock, [&] { return state->result.has_value(); });
    return *std::move(state->result);
  }

 private:
  friend class Promise<T>;

  struct State {
    std::mutex mutex;
    std::condition_variable was_set;
    std::optional<absl::StatusOr<T>> result;
    Callback callback;
  };

  explicit Pending(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::optional<absl::StatusOr<T>> ready_;
  std::shared_ptr<State> state_;
};

// The producer's end of a Pending. One that is destroyed unset gives ABORTED, so that no consumer
// waits for ever.
template <typename T>
class Promise {
 public:
  Promise() : state_(std::make_shared<State>()) {}
  Promise(Promise&&) noexcept = default;
  Promise& operator=(Promise&& other) noexcept {
    Promise old(std::move(*this));
    state_ = std::move(other.state_);
    return *this;
  }
  ~Promise() {
    if (state_) Set(absl::AbortedError("the work was dropped before it finished"));
  }

  // Call it once, before Set.
  Pending<T> pending() { return Pending<T>(state_); }

  // Delivers the result, running the consumer's callback on this thread. Call it once.
  void Set(absl::StatusOr<T> result) {
    const std::shared_ptr<State> state = std::move(state_);
    std::unique_lock lock(state->mutex);
    if (auto callback = std::exchange(state->callback, nullptr)) {
      lock.unlock();
      callback(std::move(result));
    } else {
      state->result = std::move(result);
      lock.unlock();  // Or the waiter would wake only to sleep on the lock.
      state->was_set.notify_one();
    }
  }

 private:
  using State = typename Pending<T>::State;
  std::shared_ptr<State> state_;
};

}  // namespace muster
