#pragma once

#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "muster/cluster/internal/session_core.h"
#include "muster/cluster/master/program.h"
#include "muster/cluster/task/task.h"
#include "muster/rpc/support/drain.h"

namespace muster::cluster::internal {

// One step, as its master follows it. All methods are safe on any thread, and none blocks.
class MasterStep : public std::enable_shared_from_this<MasterStep> {
 public:
  // `on_over` runs once, when nothing more can come from the tasks.
  MasterStep(std::shared_ptr<Task> task, std::shared_ptr<const Program> program, const StepId& id,
             std::function<void()> on_over);

  const Program& program() const { return *program_; }

  // Each feed comes once, with its index. The first call starts the step.
  void Feed(std::vector<std::pair<int, Tensor>> feeds);

  // Gives these fetches, each of which is asked for once, and with `to_end` waits for the rest of
  // the step too. Cancelling fails the step.
  Pending<StepResult> Fetch(std::vector<int> fetches, bool to_end, const CancelToken& cancel);

  void Take(int from, const Data& data);

  // Stops it on every task, unless it has already failed or finished.
  void Fail(const absl::Status& failure);

 private:
  struct Waiter {
    std::vector<int> fetches;
    bool to_end = false;
    Promise<StepResult> promise;
    CancelRegistration on_cancel;
    StepResult result;
    Busy busy;
  };

  absl::Status StoreFetches(const Wires& wires);
  void AddTrace(int member, const std::vector<Data::Timing>& timings);
  bool IsComplete() const { return started_ && busy_members_ == 0 && missing_fetches_ == 0; }
  void Settle(std::unique_lock<std::mutex> lock);

  const std::shared_ptr<Task> task_;
  const Tally tally_;
  const std::shared_ptr<const Program> program_;
  const StepId id_;
  const std::function<void()> on_over_;

  std::mutex mutex_;
  bool started_ = false;
  bool over_ = false;
  absl::Status failure_;
  size_t busy_members_;
  size_t missing_fetches_;
  std::vector<std::optional<Tensor>> fetched_;  // An empty tensor once it has been given.
  std::vector<NodeTrace> trace_;
  std::list<Waiter> waiters_;
};

}  // namespace muster::cluster::internal
