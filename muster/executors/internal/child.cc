#include "muster/executors/internal/child.h"

#include <utility>

#include "absl/time/clock.h"
#include "muster/base/internal/counters.h"
#include "muster/base/internal/log.h"

namespace muster::internal {

int64_t Child::threads() const {
  const std::lock_guard lock(mutex_);
  return threads_;
}

absl::Status Child::failure() const {
  const std::lock_guard lock(mutex_);
  return failure_;
}

void Child::ReportSuccess(int64_t threads) {
  const std::lock_guard lock(mutex_);
  threads_ = threads;
  if (!std::exchange(failure_, absl::OkStatus()).ok()) LogInfo("the worker ", name_, " is back");
}

void Child::ReportFailure(absl::Status failure) {
  const std::lock_guard lock(mutex_);
  if (failure_.ok()) {
    LogWarning("lost the worker ", name_, ": ", failure.message());
    counters.workers_lost.Add();
  }
  threads_ = 0;
  failure_ = std::move(failure);
}

void Child::Doubt() {
  const std::lock_guard lock(mutex_);
  threads_ = 0;
}

void Child::ProbeIfDue(absl::AnyInvocable<void()> then) {
  {
    const std::lock_guard lock(mutex_);
    if (threads_ > 0 || absl::Now() < next_probe_) return;
    next_probe_ = absl::InfiniteFuture();
  }
  // An empty pass. It outlives the pass that asked for it, or short rounds would never see one end.
  runner_->Run({}, CancelToken::After(kAnswerTime))
      .OnReady([self = shared_from_this(),
                then = std::move(then)](absl::StatusOr<PassResult> reply) mutable {
        reply.ok() ? self->ReportSuccess(reply->threads) : self->ReportFailure(reply.status());
        {
          const std::lock_guard lock(self->mutex_);
          self->next_probe_ = absl::Now() + kProbeInterval;
        }
        then();
      });
}

std::string DescribeFailures(const Children& children) {
  constexpr size_t kLongest = 1500;
  std::string text;
  int unnamed = 0;
  for (const auto& child : children) {
    if (child->threads() > 0) continue;
    if (text.size() > kLongest) {
      ++unnamed;
      continue;
    }
    const absl::Status failure = child->failure();
    text += Concat(text.empty() ? "" : "; ", child->name(), ": ",
                   failure.ok() ? "no answer yet" : failure.message());
  }
  return unnamed == 0 ? text : Concat(text, "; and ", unnamed, " more, which the log names");
}

}  // namespace muster::internal
