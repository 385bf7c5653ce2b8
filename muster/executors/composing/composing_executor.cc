#include "muster/executors/composing/composing_executor.h"

#include <algorithm>
#include <atomic>
#include <set>
#include <utility>

#include "muster/base/status.h"
#include "muster/base/support/timer.h"
#include "muster/executors/composing/children_count.h"
#include "muster/executors/composing/composed_pass.h"
#include "muster/executors/composing/pool_view.h"
#include "muster/executors/composing/worker_runner.h"
#include "muster/executors/passes/pass_executor.h"
#include "muster/executors/support/pool_errors.h"

namespace muster {
namespace internal {
namespace {

// A cycle of coordinators is found by the ids on a route. If their pools are made anew for each
// request, no id ever repeats, and only this limit ends the cycle.
constexpr int64_t kDeepestPool = 64;

// How long a query waits for the children's first answers, unless it is about data. One address
// that never answers must not keep a coordinator's other workers idle.
constexpr absl::Duration kShortWait = absl::Seconds(1);

// A parent's query, which goes on to the children once the new ones have been probed.
class ForwardedQuery : public std::enable_shared_from_this<ForwardedQuery> {
 public:
  ForwardedQuery(std::shared_ptr<PoolState> pool, WorkerQuery query, CancelToken cancel)
      : view_(std::move(pool), query.route), query_(std::move(query)), cancel_(std::move(cancel)) {}

  Pending<WorkerInfo> Start() {
    Pending<WorkerInfo> pending = promise_.pending();
    view_.Refresh();
    if (!query_.asks_about_data()) {
      timer_ = Timer(kShortWait, [weak = weak_from_this()] {
        if (const auto self = weak.lock()) self->Forward();
      });
    }
    // One more than the children, so that it cannot reach 0 while this loop still reads the view.
    unprobed_ = view_.children().size() + 1;
    const auto count_down = [self = shared_from_this()] {
      if (--self->unprobed_ == 0) self->Forward();
    };
    for (const auto& child : view_.children()) {
      child->WhenProbed(count_down);
      child->ProbeIfDue([] {});
    }
    count_down();
    return pending;
  }

 private:
  void Forward() {
    if (forwarded_.exchange(true)) return;
    view_.LogUnused();
    view_.Ask(view_.Reachable(), query_, cancel_)
        .OnReady([self = shared_from_this()](const absl::StatusOr<Answers>& answers) {
          self->promise_.Set(self->cancel_.cancelled() ? self->cancel_.status()
                                                       : self->Summarize(*answers));
        });
  }

  absl::StatusOr<WorkerInfo> Summarize(const Answers& answers) {
    WorkerInfo info = MergeAnswers(answers);
    for (const Answer& answer : answers) view_.Record(answer);
    info.absent = view_.DescribeAbsent();
    info.awaits_answer = view_.AwaitsAnswers() || view_.HasNewlyReachable(answers);
    return info;
  }

  PoolView view_;
  const WorkerQuery query_;
  const CancelToken cancel_;
  Promise<WorkerInfo> promise_;
  Timer timer_;
  std::atomic<size_t> unprobed_ = 0;
  std::atomic<bool> forwarded_ = false;
};

class ComposingRunner final : public PassRunner {
 public:
  explicit ComposingRunner(std::shared_ptr<PoolState> pool) : pool_(std::move(pool)) {}

  Pending<PassResult> Run(Pass pass, const CancelToken& cancel) override {
    // A probe goes no further, so it is answered even in a cycle of coordinators.
    if (pass.sinks.empty() && !pool_->settings().in_process) {
      return PassResult{.report = {.coordinator = pool_->id()}};
    }
    MUSTER_RETURN_IF_ERROR(CheckRoute(pass.delegation.route));
    return RunComposedPass(pool_, std::move(pass), cancel);
  }

  Pending<WorkerInfo> Ask(WorkerQuery query, const CancelToken& cancel) override try {
    if (pool_->settings().in_process) {
      return pool_->Refresh().front()->runner().Ask(std::move(query), cancel);
    }
    MUSTER_RETURN_IF_ERROR(CheckRoute(query.route));
    return std::make_shared<ForwardedQuery>(pool_, std::move(query), cancel)->Start();
  } catch (...) {
    return StatusFromCurrentException();
  }

  bool is_pool() const override { return !pool_->settings().in_process; }

  void Close() override {
    pool_->ForgetNumerics();
    Children children = pool_->Refresh();
    // In a local tree, all the children of a layer are the same one.
    children.erase(std::unique(children.begin(), children.end()), children.end());
    for (const auto& child : children) child->runner().Close();
  }

 private:
  // A parent leaves out the coordinators that it knows to be on the route, but an address may have
  // come to stand for another since the last probe.
  absl::Status CheckRoute(const Route& route) const {
    if (std::ranges::count(route.excluded, pool_->id()) > 0) {
      return Refusal("the request has come back to a coordinator that it had passed");
    }
    if (route.depth < kDeepestPool) return absl::OkStatus();
    return Refusal(Concat("the request has passed ", kDeepestPool, " coordinators"));
  }

  const std::shared_ptr<PoolState> pool_;
};

}  // namespace

absl::StatusOr<Children> ToChildren(const std::vector<Worker>& workers, const FaultOptions& faults,
                                    const std::shared_ptr<Scheduler>& scheduler) {
  if (workers.empty()) return InvalidArgument("a pool needs at least one worker");
  if (faults.max_tries < 1)
    return InvalidArgument("max_tries must be at least 1, but is ", faults.max_tries);
  std::set<std::string_view> names;
  Children children;
  for (const Worker& worker : workers) {
    if (!worker.executor)
      return InvalidArgument("the worker ", Quote(worker.name), " has no executor");
    if (!worker.name.empty() && !names.insert(worker.name).second) {
      return InvalidArgument("the worker ", Quote(worker.name), " is listed twice");
    }
    children.push_back(
        std::make_shared<Child>(worker.name.empty() ? Concat("#", children.size()) : worker.name,
                                MakeWorkerRunner(worker.executor, scheduler)));
  }
  return children;
}

std::shared_ptr<PassRunner> MakeComposingRunner(Children children, PoolSettings settings) {
  return std::make_shared<ComposingRunner>(
      std::make_shared<PoolState>(std::move(children), std::move(settings)));
}

}  // namespace internal

absl::StatusOr<std::shared_ptr<Executor>> MakeComposingExecutor(std::shared_ptr<Executor> server,
                                                                std::vector<Worker> children,
                                                                ComposingOptions options) {
  if (!server) return InvalidArgument("a composing executor needs a server");
  if (!options.scheduler) options.scheduler = Scheduler::Default();
  MUSTER_ASSIGN_OR_RETURN(internal::Children checked,
                          internal::ToChildren(children, options.faults, options.scheduler));
  auto runner = internal::MakeComposingRunner(std::move(checked),
                                              {server, options.scheduler, options.faults});
  return internal::MakePassExecutor(
      std::move(server), std::move(runner),
      {.num_clients = options.num_clients.value_or(0), .scheduler = options.scheduler},
      options.num_clients ? nullptr : internal::SumClientsOf(std::move(children)));
}

}  // namespace muster
