#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "muster/executors/internal/pass.h"

namespace muster::internal {

// A child of a composing executor, and what all its passes know of its health. A child that has
// failed gets no range until it answers a probe. Safe on any thread.
class Child : public std::enable_shared_from_this<Child> {
 public:
  // How long a child may take to answer a probe, or to say what data it has.
  static constexpr absl::Duration kAnswerTime = absl::Seconds(10);
  // The least time between two probes.
  static constexpr absl::Duration kProbeInterval = absl::Milliseconds(200);

  // With `threads` above 0 it is known to be well. Otherwise it is yet to be probed.
  Child(std::string name, std::shared_ptr<PassRunner> runner, int64_t threads = 0)
      : name_(std::move(name)), runner_(std::move(runner)), threads_(threads) {}

  const std::string& name() const { return name_; }
  PassRunner& runner() const { return *runner_; }

  // How many blocks it can work on at once; 0 unless it is well.
  int64_t threads() const;

  // Its last failure, while it is not well. OK also if it has never been heard from.
  absl::Status failure() const;

  bool is_new() const { return threads() == 0 && failure().ok(); }

  void ReportSuccess(int64_t threads);
  void ReportFailure(absl::Status failure);

  // Makes it as new, if it is well: it gets no range until it has answered a probe.
  void Doubt();

  // Starts a probe if the child is not well and one is due, and calls `then` when that one ends.
  void ProbeIfDue(absl::AnyInvocable<void()> then);

 private:
  const std::string name_;
  const std::shared_ptr<PassRunner> runner_;
  mutable std::mutex mutex_;
  int64_t threads_;
  absl::Status failure_;
  absl::Time next_probe_ = absl::InfinitePast();
};

using Children = std::vector<std::shared_ptr<Child>>;

// Each child that is not well, with its error, for a message.
std::string DescribeFailures(const Children& children);

}  // namespace muster::internal
