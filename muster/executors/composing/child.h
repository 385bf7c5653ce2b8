#pragma once

#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "muster/executors/support/passes/pass.h"

namespace muster::internal {

// A child of a composing executor, and what all its passes know of its health. It is in one of
// three states, and gets ranges only while it is healthy:
//
//   new:      it has no threads and no failure. A probe makes it healthy or failed.
//   healthy:  it has threads. It fails with a range or a query, and RequireProbe makes it new.
//   failed:   it has a failure. It is probed now and then, and any answer makes it healthy.
//
// Safe on any thread.
class Child : public std::enable_shared_from_this<Child> {
 public:
  // How long a child may take to answer a probe.
  static constexpr absl::Duration kAnswerTime = absl::Seconds(10);
  // The least time between two probes.
  static constexpr absl::Duration kProbeInterval = absl::Milliseconds(200);

  // What the child last said of itself. What a coordinator can run depends on who asks, so for one
  // of those each pass takes the threads and numerics from a WorkerInfo.
  struct Profile {
    int64_t threads = 0;  // How many blocks it can work on at once; 0 unless it is healthy.
    std::string numerics;
    int64_t coordinator = 0;  // Its id, if it is one.
  };

  // With `threads` above 0 it is known to be healthy. Otherwise it is yet to be probed.
  Child(std::string name, std::shared_ptr<PassRunner> runner, int64_t threads = 0)
      : name_(std::move(name)), runner_(std::move(runner)), profile_{.threads = threads} {}

  const std::string& name() const { return name_; }
  PassRunner& runner() const { return *runner_; }

  Profile profile() const;

  // Its last failure, while it is not healthy. OK also if it has never been heard from.
  absl::Status failure() const;

  bool is_healthy() const;
  bool is_new() const;

  void ReportSuccess(const PassResult& result);
  void ReportFailure(absl::Status failure);

  // Logs that the child gets no work although it is healthy, once for each reason.
  void ReportUnused(const std::string& reason);

  // Makes it as new, if it is healthy: it gets no range until it has answered a probe.
  void RequireProbe();

  // Starts a probe if the child is not healthy and one is due, and calls `then` when that one ends.
  void ProbeIfDue(absl::AnyInvocable<void()> then);

  // Calls `then` here unless the child is new, and otherwise when a probe has ended.
  void WhenProbed(absl::AnyInvocable<void()> then);

 private:
  void Probe();
  void EndProbe(const absl::StatusOr<PassResult>& reply);

  const std::string name_;
  const std::shared_ptr<PassRunner> runner_;
  mutable std::mutex mutex_;
  Profile profile_;
  absl::Status failure_;
  std::set<std::string> logged_reasons_;
  absl::Time next_probe_ = absl::InfinitePast();
  std::vector<absl::AnyInvocable<void()>> probe_waiters_;  // Not empty while a probe is under way.
};

using Children = std::vector<std::shared_ptr<Child>>;

}  // namespace muster::internal
