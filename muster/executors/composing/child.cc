#include "muster/executors/composing/child.h"

#include <utility>

#include "absl/time/clock.h"
#include "muster/base/support/counters.h"
#include "muster/base/support/log.h"
#include "muster/executors/support/pool_errors.h"

namespace muster::internal {

Child::Profile Child::profile() const {
  const std::lock_guard lock(mutex_);
  return profile_;
}

absl::Status Child::failure() const {
  const std::lock_guard lock(mutex_);
  return failure_;
}

bool Child::is_healthy() const {
  const std::lock_guard lock(mutex_);
  return profile_.threads > 0;
}

bool Child::is_new() const {
  const std::lock_guard lock(mutex_);
  return profile_.threads == 0 && failure_.ok();
}

void Child::ReportSuccess(const PassResult& result) {
  const std::lock_guard lock(mutex_);
  profile_ = {result.threads, result.report.numerics, result.report.coordinator};
  if (!failure_.ok()) LogInfo("the worker ", name_, " is back");
  failure_ = absl::OkStatus();
}

void Child::ReportFailure(absl::Status failure) {
  const std::lock_guard lock(mutex_);
  if (failure_.ok()) {
    LogWarning("lost the worker ", name_, ": ", failure.message());
    counters.workers_lost.Add();
  }
  profile_.threads = 0;
  failure_ = std::move(failure);
}

void Child::ReportUnused(const std::string& reason) {
  constexpr size_t kMostReasons = 16;
  const std::lock_guard lock(mutex_);
  if (logged_reasons_.size() < kMostReasons && logged_reasons_.insert(reason).second) {
    LogWarning("the worker ", name_, " gets no work: ", reason);
  }
}

void Child::RequireProbe() {
  const std::lock_guard lock(mutex_);
  profile_.threads = 0;
}

void Child::ProbeIfDue(absl::AnyInvocable<void()> then) {
  std::unique_lock lock(mutex_);
  if (profile_.threads > 0 || !probe_waiters_.empty() || absl::Now() < next_probe_) return;
  probe_waiters_.push_back(std::move(then));
  lock.unlock();
  Probe();
}

void Child::WhenProbed(absl::AnyInvocable<void()> then) {
  std::unique_lock lock(mutex_);
  if (profile_.threads > 0 || !failure_.ok()) {
    lock.unlock();
    return then();
  }
  probe_waiters_.push_back(std::move(then));
  if (probe_waiters_.size() > 1) return;
  lock.unlock();
  Probe();
}

// A probe is an empty pass. It is not cancelled with the pass that asked for it: if rounds were
// shorter than a probe, none would ever end.
void Child::Probe() {
  runner_->Run({}, CancelToken::After(kAnswerTime))
      .OnReady([self = shared_from_this()](const absl::StatusOr<PassResult>& reply) {
        self->EndProbe(reply);
      });
}

void Child::EndProbe(const absl::StatusOr<PassResult>& reply) {
  if (reply.ok()) {
    ReportSuccess(*reply);
  } else if (!IsOwnFailure(reply.status())) {
    ReportFailure(reply.status());
  }
  std::unique_lock lock(mutex_);
  next_probe_ = absl::Now() + kProbeInterval;
  auto waiters = std::exchange(probe_waiters_, {});
  lock.unlock();
  for (auto& then : waiters) then();
}

}  // namespace muster::internal
