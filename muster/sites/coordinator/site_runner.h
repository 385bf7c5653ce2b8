#pragma once

#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "muster/executors/support/passes/pass.h"
#include "muster/sites/coordinator/roster.h"

namespace muster::internal {

// Runs passes at a roster's sites, in the order in which they come, on a thread of its own.
class SiteRunner final : public PassRunner, public std::enable_shared_from_this<SiteRunner> {
 public:
  // `caller` calls functions in this process. It may throw, if it gets no thread.
  SiteRunner(std::shared_ptr<Roster> roster, std::shared_ptr<DirectCaller> caller);
  ~SiteRunner() override { Stop(); }

  Pending<PassResult> Run(Pass pass, const CancelToken& cancel) override;
  Pending<WorkerInfo> Ask(WorkerQuery query, const CancelToken& cancel) override;
  bool is_pool() const override { return true; }
  bool gives_secrecy() const override { return true; }
  void Close() override {}

  // Cancels all passes, now and later, and blocks until the thread has ended. Its owner calls it
  // first, so that the last reference never goes on that thread.
  void Stop();

 private:
  struct Job {
    Pass pass;
    CancelSource cancel;
    Promise<PassResult> promise;
    CancelRegistration on_cancel;
  };

  void Work();
  void DropCancelled();
  absl::StatusOr<PassResult> RunNow(Pass pass, const CancelToken& cancel);
  void Report(const Participation& pass);

  const std::shared_ptr<Roster> roster_;
  const std::shared_ptr<DirectCaller> caller_;
  const CancelSource stop_;
  std::vector<std::string> last_left_out_;  // Only the thread uses it.

  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<Job> jobs_;  // Those that have not begun.

  std::thread thread_;
};

}  // namespace muster::internal
