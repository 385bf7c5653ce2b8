#include "muster/base/cancellation.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>

#include "absl/time/clock.h"
#include "muster/base/support/timer.h"

namespace muster {
namespace internal {

struct CancelState {
  void Cancel(absl::Status why) {
    std::map<uint64_t, absl::AnyInvocable<void()>> due;
    {
      const std::lock_guard lock(mutex);
      if (cancelled.load(std::memory_order_relaxed)) return;
      reason = why.ok() ? absl::CancelledError("the call was cancelled") : std::move(why);
      cancelled.store(true, std::memory_order_release);
      due.swap(callbacks);
    }
    for (auto& [id, callback] : due) callback();
  }

  std::atomic<bool> cancelled = false;
  absl::Status reason;  // Written once, before `cancelled`.
  absl::Time deadline = absl::InfiniteFuture();
  CancelToken parent;  // Keeps the parent's timer alive.
  CancelRegistration on_parent;
  Timer timer;

  std::mutex mutex;
  uint64_t next_id = 0;
  std::map<uint64_t, absl::AnyInvocable<void()>> callbacks;
};

}  // namespace internal

CancelRegistration& CancelRegistration::operator=(CancelRegistration&& other) noexcept {
  const CancelRegistration old(std::move(*this));
  state_ = std::move(other.state_);
  id_ = other.id_;
  return *this;
}

CancelRegistration::~CancelRegistration() {
  if (const auto state = state_.lock()) {
    std::unique_lock lock(state->mutex);
    const auto callback = state->callbacks.extract(id_);
    lock.unlock();  // What the callback owns may hold registrations of its own.
  }
}

CancelToken CancelToken::After(absl::Duration timeout) {
  return CancelSource({}, absl::Now() + timeout).token();
}

absl::Time CancelToken::deadline() const {
  return state_ ? state_->deadline : absl::InfiniteFuture();
}

absl::Status CancelToken::Reason() const { return state_->reason; }

CancelRegistration CancelToken::OnCancel(absl::AnyInvocable<void()> callback) const {
  CancelRegistration registration;
  if (!state_) return registration;
  std::unique_lock lock(state_->mutex);
  if (cancelled()) {
    lock.unlock();
    callback();
  } else {
    registration.state_ = state_;
    registration.id_ = state_->next_id++;
    state_->callbacks.emplace(registration.id_, std::move(callback));
  }
  return registration;
}

CancelSource::CancelSource(const CancelToken& parent, absl::Time deadline) {
  const auto state = std::make_shared<internal::CancelState>();
  token_.state_ = state;
  token_.flag_ = &state->cancelled;
  state->deadline = std::min(deadline, parent.deadline());
  state->parent = parent;

  const std::weak_ptr weak = state;
  state->on_parent = parent.OnCancel([weak] {
    if (const auto child = weak.lock()) child->Cancel(child->parent.status());
  });
  if (deadline >= parent.deadline()) return;
  auto expire = [weak] {
    if (const auto late = weak.lock())
      late->Cancel(absl::DeadlineExceededError("the deadline passed"));
  };
  if (const absl::Duration left = deadline - absl::Now(); left > absl::ZeroDuration()) {
    state->timer = internal::Timer(left, expire);
  } else {
    expire();
  }
}

void CancelSource::Cancel(absl::Status reason) const {
  const auto state = token_.state_;  // A callback may destroy this source.
  state->Cancel(std::move(reason));
}

}  // namespace muster
