#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "muster/base/cancellation.h"
#include "muster/base/pending.h"
#include "muster/values/value.h"

namespace muster::internal {

// A promise that takes the first of several results, such as an answer and a cancellation. Safe on
// any thread.
class Waiter : public std::enable_shared_from_this<Waiter> {
 public:
  // Call it once, first.
  Pending<Value> pending() { return promise_->pending(); }

  // If `token` is cancelled before there is a result: calls `stop`, and gives the token's status.
  void Watch(const CancelToken& token, absl::AnyInvocable<void()> stop = nullptr) {
    CancelRegistration registration =
        token.OnCancel([weak = weak_from_this(), token, stop = std::move(stop)]() mutable {
          const std::shared_ptr<Waiter> self = weak.lock();
          std::optional<Promise<Value>> promise = self ? self->Take() : std::nullopt;
          if (promise && stop) stop();
          if (promise) promise->Set(token.status());
        });
    const std::lock_guard lock(mutex_);
    if (promise_) registration_ = std::move(registration);
  }

  void Set(absl::StatusOr<Value> result) {
    if (std::optional<Promise<Value>> promise = Take()) promise->Set(std::move(result));
  }

 private:
  std::optional<Promise<Value>> Take() {
    CancelRegistration withdrawn;
    const std::lock_guard lock(mutex_);
    withdrawn = std::move(registration_);
    return std::exchange(promise_, std::nullopt);
  }

  std::mutex mutex_;
  std::optional<Promise<Value>> promise_{std::in_place};
  CancelRegistration registration_;
};

}  // namespace muster::internal
