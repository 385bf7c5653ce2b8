// Stopping work from outside, on request or at a deadline.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/time/time.h"

namespace muster {
namespace internal {
struct CancelState;
}  // namespace internal

// Keeps a callback registered with a token. Destroying it withdraws the callback, but does not wait
// for one that has already started: a callback must own, or weakly refer to, what it touches.
class CancelRegistration {
 public:
  CancelRegistration() = default;
  CancelRegistration(CancelRegistration&&) noexcept = default;
  CancelRegistration& operator=(CancelRegistration&& other) noexcept;
  ~CancelRegistration();

 private:
  friend class CancelToken;
  std::weak_ptr<internal::CancelState> state_;
  uint64_t id_ = 0;
};

// Tells work whether it should stop. Cheap to copy, and safe on any thread.
class CancelToken {
 public:
  // A token that is never cancelled.
  CancelToken() = default;

  // A token that is cancelled with DEADLINE_EXCEEDED once `timeout` has passed.
  static CancelToken After(absl::Duration timeout);

  // One atomic load, so it suits inner loops.
  bool cancelled() const { return flag_ != nullptr && flag_->load(std::memory_order_acquire); }

  // OK until the token is cancelled, and then the reason.
  absl::Status status() const { return cancelled() ? Reason() : absl::OkStatus(); }

  // The earliest deadline of this token and its ancestors.
  absl::Time deadline() const;

  // Calls `callback` at most once: here if the token is already cancelled, and otherwise on the
  // thread that cancels it. The callback must not block or throw.
  [[nodiscard]] CancelRegistration OnCancel(absl::AnyInvocable<void()> callback) const;

 private:
  friend class CancelSource;
  absl::Status Reason() const;

  std::shared_ptr<internal::CancelState> state_;
  const std::atomic<bool>* flag_ = nullptr;
};

// Cancels its tokens. Copies share one state. Destroying a source cancels nothing, and its tokens
// go on following the parent and the deadline.
class CancelSource {
 public:
  explicit CancelSource(const CancelToken& parent = {},
                        absl::Time deadline = absl::InfiniteFuture());

  const CancelToken& token() const { return token_; }

  // Runs the callbacks on this thread. Only the first reason counts.
  void Cancel(absl::Status reason = absl::CancelledError("the call was cancelled")) const;

 private:
  CancelToken token_;
};

}  // namespace muster
