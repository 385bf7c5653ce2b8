#include "muster/executors/composing/composed_pass.h"

#include <algorithm>
#include <bit>
#include <list>
#include <utility>

#include <boost/asio/execution_context.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/strand.hpp>

#include "absl/container/flat_hash_map.h"
#include "absl/time/clock.h"
#include "muster/base/status.h"
#include "muster/base/support/counters.h"
#include "muster/base/support/timer.h"
#include "muster/executors/composing/data_placement.h"
#include "muster/executors/composing/numerics_choice.h"
#include "muster/executors/composing/pool_view.h"
#include "muster/executors/composing/range_combiner.h"
#include "muster/executors/composing/range_trace.h"
#include "muster/executors/composing/stall_clock.h"
#include "muster/executors/internal/calls.h"
#include "muster/executors/internal/stack_parts.h"
#include "muster/executors/support/pool_errors.h"
#include "muster/kernels/numerics.h"

namespace muster::internal {
namespace {

namespace asio = boost::asio;

constexpr absl::StatusCode kAborted = absl::StatusCode::kAborted;

// The compute pool as an Asio executor, for a strand to run on.
struct ComputePool {
  void execute(Scheduler::Task task) const { scheduler->Post(std::move(task)); }

  // Asio keeps the strands' locks in a context. It is never destroyed, as threads may outlive main.
  static asio::execution_context& query(asio::execution::context_t /*property*/) {
    static auto* const context = new asio::execution_context;
    return *context;
  }
  static constexpr auto query(asio::execution::blocking_t /*property*/) noexcept {
    return asio::execution::blocking.never;
  }
  friend bool operator==(const ComputePool&, const ComputePool&) noexcept = default;

  std::shared_ptr<Scheduler> scheduler;
};

// A bad argument gives the same error anywhere. Other errors, such as an unknown op or a missing
// file, may be particular to the worker.
void NameWorkerInErrors(PassResult& result, const Child& child) {
  for (SinkResult& sink : result.sinks) {
    const absl::Status status = sink.value.status();
    if (status.ok() || absl::IsInvalidArgument(status) || absl::IsOutOfRange(status)) continue;
    sink.value = Annotate(status, "worker ", child.name());
  }
}

// One pass over a pool's children. It goes through these states, in order:
//
//   1. Choosing the numerics class, until `view_` has one.
//   2. Locating the clients' data and comparing its copies, until `combiner_` is set. A pass
//      without references to data skips this.
//   3. Running ranges, while any is waiting or running, or the combiner is merging.
//   4. Comparing between the workers whatever else the clients have read by name.
//   5. Done, when `done_` is set. Later events are ignored.
//
// In the first three it may have no worker for the next thing to do. `stall_` then runs, and the
// pass fails when that exceeds the pool's patience. A pass over children in this process starts
// in the third state, and never retries.
//
// All its state is touched on one strand. Each event ends in Advance, which does whatever the state
// then allows.
class ComposedPass : public std::enable_shared_from_this<ComposedPass> {
 public:
  ComposedPass(std::shared_ptr<PoolState> pool, Pass pass, const CancelToken& cancel, int attempt)
      : pool_(std::move(pool)),
        settings_(pool_->settings()),
        strand_(ComputePool{settings_.scheduler}),
        pass_(std::move(pass)),
        attempt_(attempt),
        cancel_(cancel),
        stop_(cancel),
        view_(pool_, pass_.delegation.route) {}

  Pending<PassResult> Start();

 private:
  struct RunningRange {
    std::shared_ptr<Child> child;
    size_t group;
    ClientGroup::Assignment assignment;
    int64_t first_client;
    CancelSource stop;
    std::optional<RangeTrace> trace;
  };

  // A callback for any thread, which handles its event on the strand.
  template <typename Handler>
  auto OnStrand(Handler handler) {
    return [self = shared_from_this(), handler = std::move(handler)](auto... event) mutable {
      asio::post(self->strand_,
                 [self, handler = std::move(handler), ... event = std::move(event)]() mutable {
                   try {
                     if (self->done_) return;
                     handler(std::move(event)...);
                     self->Advance();
                   } catch (...) {
                     self->Finish(StatusFromCurrentException());
                   }
                 });
    };
  }

  const Children& children() const { return view_.children(); }
  bool has_parent() const { return pass_.delegation.has_parent(); }

  // A parent may have another holder for a client, and would not learn that it was left out.
  bool MaySkipClients() const { return settings_.faults.on_missing_clients && !has_parent(); }

  void Begin() {
    view_.Refresh();
    view_.set_numerics(settings_.in_process ? NumericsClass() : pass_.delegation.numerics);
    if (!settings_.in_process && !pass_.shared_digests) {
      pass_.shared_digests = std::make_shared<SharedDigests>();
    }
    on_cancel_ = stop_.token().OnCancel(OnStrand([] {}));
    if (!settings_.in_process) references_ = FindDataReferences(pass_);
    if (!references_) {
      SetGroups(pass_.range.count > 0 ? std::vector{ClientGroup(pass_.range, {}, std::nullopt)}
                                      : std::vector<ClientGroup>());
    }
  }

  void SetGroups(std::vector<ClientGroup> groups) {
    groups_ = std::move(groups);
    combiner_.emplace(pass_, groups_,
                      [this](const Value& function, Value argument, const RandomKey& key,
                             RangeCombiner::Then then) {
                        CallThrough(*settings_.server, function, std::move(argument), key,
                                    stop_.token())
                            .OnReady(OnStrand(std::move(then)));
                      });
  }

  void Advance() {
    if (done_) return;
    if (stop_.token().cancelled()) return Finish(stop_.token().status());
    if (pass_.range.count == 0) return Succeed();
    if (!settings_.in_process) {
      WatchChildren();
      QueryCoordinators();
      if (!SettleNumerics()) return;
    }
    if (!combiner_) return LocateData();

    if (!dispatching_) FindHeavyBlocks();
    dispatching_ = true;
    last_client_ = combiner_->LastClientThatMatters();
    for (const RunningRange& range : running_) {
      if (range.first_client > last_client_) range.stop.Cancel();
    }
    if (MaySkipClients() && references_) SkipUnheldClients();
    for (const auto& child : children()) {
      while (HasRoom(*child) && Dispatch(child)) stall_.Pause();
    }
    if (!running_.empty() || combiner_->busy()) return;
    const auto waiting =
        std::ranges::find_if(groups_, [&](const ClientGroup& g) { return HasWork(g); });
    if (waiting != groups_.end()) return WaitForHolder(*waiting);
    CompareInputs();
  }

  // While a worker is not healthy, it is probed now and then, or its coordinator is asked again.
  void WatchChildren() {
    if (!view_.HasAbsentWorkers() && !stall_.running()) return;
    for (const auto& child : children()) child->ProbeIfDue(OnStrand([] {}));
    if (ticking_) return;
    ticking_ = true;
    tick_ = Timer(Child::kProbeInterval, OnStrand([this] {
                    ticking_ = false;
                    view_.Refresh();
                    may_locate_ = true;
                  }));
  }

  // A coordinator is offered ranges only once it has said that it has workers for this pass.
  void QueryCoordinators() {
    for (const auto& child : view_.TakeDueCoordinators()) {
      view_.Ask({child}, {}, stop_.token())
          .OnReady(OnStrand([this, child](const absl::StatusOr<Answers>& answers) {
            if (answers->empty()) return view_.Forget(*child);
            const absl::Status failure = MergeAnswers(*answers).failure;
            if (!failure.ok()) return FailCall(failure);
            view_.Record(answers->front());
          }));
    }
  }

  // Returns whether the pass has its class.
  bool SettleNumerics() {
    if (!view_.numerics().empty()) return true;
    if (const auto chosen = ChooseNumerics(*pool_, view_, absl::Now() - started_)) {
      view_.set_numerics(*chosen);
      stall_.Reset();
      return true;
    }
    if (view_.Classes().empty()) WaitForWorker("");
    return false;
  }

  // Asks every child, and gives `then` their answers, both one by one and merged.
  void QueryAll(const WorkerQuery& query,
                absl::AnyInvocable<void(const Answers&, WorkerInfo)> then) {
    querying_ = true;
    view_.Ask(view_.Reachable(), query, stop_.token())
        .OnReady(OnStrand(
            [this, then = std::move(then)](const absl::StatusOr<Answers>& answers) mutable {
              querying_ = false;
              if (stop_.token().cancelled()) return;
              WorkerInfo all = MergeAnswers(*answers);
              if (!all.failure.ok()) return FailCall(all.failure);
              then(*answers, std::move(all));
            }));
  }

  // A worker that is slower than the others to answer its first probe must not be overlooked.
  bool MayQuery() const { return !querying_ && !view_.AwaitsAnswers(); }

  void LocateData() {
    if (!may_locate_ || !MayQuery()) return;
    may_locate_ = false;
    QueryAll({.locate = *references_},
             [this](const Answers& answers, const WorkerInfo& all) { GroupClients(answers, all); });
  }

  // The clients are grouped once, when all have a holder or there is no point in waiting for one.
  void GroupClients(const Answers& answers, const WorkerInfo& all) {
    for (const Answer& answer : answers) view_.Record(answer);
    std::vector<ClientGroup> groups = GroupByHolders(pass_.range, answers, view_.numerics());
    const auto unheld =
        std::ranges::find_if(groups, [&](const auto& g) { return CountHolders(g) == 0; });
    if (unheld != groups.end()) {
      if (view_.HasNewlyReachable(answers)) return WaitForHolder(*unheld);
      // A client whose data is on a worker of another numerics class is not missing, so it is an
      // error even if missing clients may be left out.
      const auto incompatible =
          FindIncompatibleClient(pass_.range.count, answers, view_.numerics());
      const bool may_skip = MaySkipClients() && !incompatible && HasUsableChild();
      if (!may_skip && view_.HasAbsentWorkers()) return WaitForHolder(*unheld);
      if (incompatible) {
        return FailCall(FailedPrecondition(
            "the worker ", incompatible->holder, " holds ", DescribeClient(incompatible->offset),
            ", but with ", DescribeOtherNumerics(incompatible->numerics, view_.numerics())));
      }
      if (!may_skip)
        return Finish(NotFound("no worker has ", DescribeClient(unheld->NextOffset())));
    }
    stall_.Reset();
    CompareCopies(FindReplicated(*references_, all), std::move(groups));
  }

  void CompareCopies(std::vector<Value> replicated, std::vector<ClientGroup> groups) {
    if (replicated.empty()) return SetGroups(std::move(groups));
    QueryAll({.identify = std::move(replicated)},
             [this, groups = std::move(groups)](const Answers&, WorkerInfo all) mutable {
               copies_ = std::move(all.versions);
               const absl::Status agreement = copies_.CheckAgreement(/*all_must_have=*/false);
               if (!agreement.ok()) return FailCall(agreement);
               SetGroups(std::move(groups));
             });
  }

  // Only a run shows which files a graph opens. Every worker is then asked for its version of them,
  // so that the outcome does not depend on which workers were given ranges. A coordinator leaves
  // that to the pool at the top, which reaches them all.
  void CompareInputs() {
    if (inputs_.empty() || has_parent()) return Succeed();
    if (!MayQuery()) return;
    QueryAll({.identify = inputs_.Inputs()}, [this](const Answers&, const WorkerInfo& all) {
      inputs_.Merge(all.versions);
      // Where references tie clients to workers, a file may belong to one worker's clients alone.
      const absl::Status agreement = inputs_.CheckAgreement(/*all_must_have=*/!references_);
      if (!agreement.ok()) return FailCall(agreement);
      Succeed();
    });
  }

  // A block counts as heavy from a sixteenth of one child's part of the data. If a lighter one
  // starts last, it delays the pass by less than that.
  void FindHeavyBlocks() {
    if (settings_.in_process || combiner_->folds_in_order() || IsNumericsOfDevice(view_.numerics()))
      return;
    for (ClientGroup& group : groups_) {
      const int64_t holders = CountHolders(group);
      if (holders > 1) group.FindHeavyBlocks(pass_, 1 / (16 * static_cast<double>(holders)));
    }
  }

  int64_t CountHolders(const ClientGroup& group) const {
    return std::ranges::count_if(children(), [&](const auto& child) {
      return group.Allows(*child) && view_.MayServe(*child);
    });
  }

  bool HasUsableChild() const {
    return std::ranges::any_of(children(),
                               [&](const auto& child) { return view_.ThreadsOf(*child) > 0; });
  }

  std::string DescribeClient(int64_t offset) const {
    return Concat(Join((*references_)[offset].elements(), " and "), " for client ",
                  pass_.range.ClientAt(offset));
  }

  void WaitForHolder(const ClientGroup& group) {
    WaitForWorker(
        group.is_for_any_child() ? "" : Concat(" that has ", DescribeClient(group.NextOffset())));
  }

  // Under a parent it does not wait, since the parent may have another child for the range.
  void WaitForWorker(std::string_view which) {
    stall_.Run();
    WatchChildren();
    if (view_.AwaitsAnswers() || (!has_parent() && stall_.elapsed() < settings_.faults.patience)) {
      return;
    }
    const std::string message = Concat("no worker is left", which, ". ", view_.DescribeUnusable());
    // If every worker of the run's class has been replaced, later calls must be free to start anew.
    if (!has_parent() && !view_.HasAbsentWorkers() && !HasUsableChild()) pool_->ForgetNumerics();
    // A range that cost this pool a worker may be what kills them, so the parent must count it.
    Finish(has_parent() && !lost_worker_ ? Refusal(message) : Error(kAborted, message));
  }

  void SkipUnheldClients() {
    if (!HasUsableChild()) return;
    for (size_t index = 0; index < groups_.size(); ++index) {
      ClientGroup& group = groups_[index];
      while (group.waiting_blocks() > 0 && CountHolders(group) == 0) {
        const Subtree subtree = group.Take(group.total_blocks()).subtree;
        skipped_ += group.CountClientsIn(subtree);
        combiner_->Skip(index, subtree);
      }
    }
  }

  bool HasWork(const ClientGroup& group) const {
    return group.waiting_blocks() > 0 && pass_.range.ClientAt(group.NextOffset()) <= last_client_;
  }

  bool HasRoom(const Child& child) {
    return settings_.in_process ? running_.size() < RangesAtOnce()
                                : running_blocks_[&child] < view_.ThreadsOf(child);
  }

  // In this process one range can use all the threads, and a second takes over those that it frees
  // near its end. An ordered fold has ranges of one block, so it needs one for each thread.
  size_t RangesAtOnce() const {
    return combiner_->folds_in_order() ? settings_.scheduler->threads() + 1 : 2;
  }

  int64_t CountThreads() const {
    if (settings_.in_process) return settings_.scheduler->threads();
    int64_t threads = 0;
    for (const auto& child : children()) threads += view_.ThreadsOf(*child);
    return std::max<int64_t>(threads, 1);
  }

  // Of the groups that the child can run, the one whose next client is lowest.
  std::optional<size_t> ChooseGroup(const Child& child) const {
    std::optional<size_t> chosen;
    for (size_t index = 0; index < groups_.size(); ++index) {
      const ClientGroup& group = groups_[index];
      if (HasWork(group) && group.Allows(child) &&
          (!chosen || group.NextOffset() < groups_[*chosen].NextOffset())) {
        chosen = index;
      }
    }
    if (!chosen || !combiner_->folds_in_order()) return chosen;
    // Members pile up behind a slow client. Once there are two blocks of them for each thread, only
    // the range that the fold is waiting for may start.
    const int64_t most_buffered = 2 * CountThreads() * BlockSize(pass_.range.total);
    if (combiner_->buffered() < most_buffered) return chosen;
    return combiner_->Awaits(groups_[*chosen].NextOffset()) ? chosen : std::nullopt;
  }

  // In blocks. A worker gets half of its part of what is left, so early ranges are large, which
  // saves messages, and late ones are small, so that the workers finish together. For an ordered
  // fold a range comes back as all its members, so it is as small as can be.
  int64_t ChooseSize(const ClientGroup& group) const {
    if (combiner_->folds_in_order()) return 1;
    const int64_t holders = CountHolders(group);
    if (settings_.in_process)
      return std::max<int64_t>(group.total_blocks() / holders, CountThreads());
    // A device is fastest with many clients at once, and its groups must not follow from timing.
    if (IsNumericsOfDevice(view_.numerics())) {
      const int64_t share = CountBlocks(group.total_blocks(), std::max<int64_t>(holders, 1));
      return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(share)));
    }
    return holders <= 1 ? group.waiting_blocks() : group.waiting_blocks() / (2 * holders);
  }

  Delegation DelegationTo(const Child& child) const {
    Delegation delegation = pass_.delegation;
    if (settings_.in_process) return delegation;
    delegation.route = view_.RouteTo(child);
    delegation.numerics = view_.numerics();
    delegation.measures_traffic |= settings_.observer != nullptr;
    // A lone worker has nobody to disagree with.
    delegation.identifies_inputs |= children().size() > 1 || child.profile().coordinator != 0;
    return delegation;
  }

  bool Dispatch(const std::shared_ptr<Child>& child) {
    const std::optional<size_t> index = ChooseGroup(*child);
    if (!index) return false;
    ClientGroup& group = groups_[*index];
    const std::optional<ClientGroup::Assignment> heavy = group.TakeHeavy();
    const ClientGroup::Assignment assignment = heavy ? *heavy : group.Take(ChooseSize(group));
    Pass slice = group.Slice(pass_, assignment.subtree);
    combiner_->AdaptForChild(slice);
    slice.delegation = DelegationTo(*child);
    slice.shared_digests = pass_.shared_digests;
    const auto range = running_.insert(
        running_.end(),
        {child, *index, assignment, slice.range.ClientAt(0),
         CancelSource(stop_.token(), absl::Now() + settings_.faults.range_timeout)});
    if (!settings_.in_process) range->trace.emplace(pass_, slice);
    running_blocks_[child.get()] += group.CountBlocksIn(assignment.subtree);
    child->runner()
        .Run(std::move(slice), range->stop.token())
        .OnReady(OnStrand([this, range](absl::StatusOr<PassResult> result) {
          OnRangeDone(*range, std::move(result));
          running_.erase(range);
        }));
    return true;
  }

  void OnRangeDone(RunningRange& range, absl::StatusOr<PassResult> result) {
    ClientGroup& group = groups_[range.group];
    running_blocks_[range.child.get()] -= group.CountBlocksIn(range.assignment.subtree);
    if (range.trace) range.trace->End(range.child->name(), result.status());
    // A refusal is no progress. Otherwise a coordinator that always refuses would be waited for
    // without end.
    if (!IsRefusal(result.status())) stall_.Reset();
    if (result.ok()) return Accept(range, *std::move(result));
    if (stop_.token().cancelled() || range.first_client > last_client_) return;
    if (settings_.in_process || IsOwnFailure(result.status())) return Finish(result.status());
    if (ShouldStartOver(range)) return StartOver();
    Retry(range, result.status());
  }

  // A coordinator that fails a range may have lost only one of its holders. To count it as lost
  // would leave out the clients of all the others, so the clients are located and grouped anew.
  bool ShouldStartOver(const RunningRange& failed) const {
    return MaySkipClients() && references_ && failed.child->profile().coordinator != 0 &&
           CountHolders(groups_[failed.group]) <= 1 && attempt_ < settings_.faults.max_tries;
  }

  void StartOver() {
    const auto next = std::make_shared<ComposedPass>(pool_, pass_, cancel_, attempt_ + 1);
    Stop();
    next->Start().OnReady(
        [promise = std::move(promise_)](absl::StatusOr<PassResult> result) mutable {
          promise.Set(std::move(result));
        });
  }

  void Accept(const RunningRange& range, PassResult result) {
    Child& child = *range.child;
    // A worker that is stopping still finishes its ranges, but must not be given new ones.
    if (!IsHandedBack(child.failure())) child.ReportSuccess(result);
    if (!settings_.in_process) {
      // Since its last probe, the worker may have been replaced by one of another class.
      if (result.report.numerics != view_.numerics()) {
        return groups_[range.group].PutBack(range.assignment);
      }
      NameWorkerInErrors(result, child);
    }
    aggregated_ += result.report.aggregated;
    AddDeviceUse(result.report.device_use, device_use_);
    inputs_.Merge(result.report.inputs, settings_.in_process ? "" : child.name());
    combiner_->Add(range.group, range.assignment.subtree, std::move(result));
  }

  void Retry(RunningRange& range, const absl::Status& failure) {
    range.child->ReportFailure(failure);
    view_.Forget(*range.child);
    // It may come back with other data, so the copies are compared once more at the end.
    inputs_.Merge(std::exchange(copies_, {}));
    if (!IsHandedBack(failure) && !IsRefusal(failure)) {
      lost_worker_ = true;
      ++range.assignment.tries;
    }
    if (range.assignment.tries >= settings_.faults.max_tries) {
      return Finish(Error(kAborted, "gave up on the range from client ", range.first_client,
                          " after losing ", range.assignment.tries, " workers that ran it. ",
                          view_.DescribeAbsent()));
    }
    counters.ranges_retried.Add();
    if (range.assignment.tries > 1) ProbeIdleChildren();
    groups_[range.group].PutBack(range.assignment);
  }

  // Workers often go together, as when a pool is scaled down. Those that went while they were idle
  // must not use up a range's tries.
  void ProbeIdleChildren() {
    for (const auto& child : children()) {
      if (running_blocks_[child.get()] > 0) continue;
      child->RequireProbe();
      view_.Forget(*child);
    }
  }

  void Succeed() {
    if (skipped_ == pass_.range.count && skipped_ > 0) {
      return Finish(
          Error(kAborted, "no worker has the data of any client. ", view_.DescribeUnusable()));
    }
    if (skipped_ > 0)
      settings_.faults.on_missing_clients({pass_.range.count - skipped_, pass_.range.count});
    FinishWith(combiner_->TakeResults());
  }

  // For an error that no other worker would mend. It goes into the sinks, where a parent takes it
  // for the computation's own and does not try again.
  void FailCall(const absl::Status& status) {
    if (IsOwnFailure(status)) return Finish(status);
    FinishWith(std::vector(pass_.sinks.size(), SinkResult{status, pass_.range.ClientAt(0)}));
  }

  void FinishWith(std::vector<SinkResult> sinks) {
    if (settings_.observer) settings_.observer->OnAggregateAtWorkers(aggregated_);
    const int64_t id = settings_.in_process ? 0 : pool_->id();
    Finish(PassResult{
        std::move(sinks), CountThreads(),
        RangeReport{view_.numerics(), id, aggregated_, std::move(inputs_), device_use_}});
  }

  void Finish(absl::StatusOr<PassResult> result) {
    if (done_) return;
    if (!view_.numerics().empty()) view_.LogUnused();
    if (!result.ok() && !has_parent()) result = WithoutOwnFailureMark(result.status());
    Stop();
    promise_.Set(std::move(result));
  }

  void Stop() {
    done_ = true;
    on_cancel_ = {};
    tick_ = {};
    stop_.Cancel();
    // A probe may keep this object for a while, but not the values.
    combiner_.reset();
    pass_ = {};
  }

  const std::shared_ptr<PoolState> pool_;
  const PoolSettings& settings_;
  const asio::strand<ComputePool> strand_;
  Pass pass_;
  const int attempt_;
  const CancelToken cancel_;
  const CancelSource stop_;
  Promise<PassResult> promise_;
  CancelRegistration on_cancel_;
  bool done_ = false;

  PoolView view_;
  const absl::Time started_ = absl::Now();
  Timer tick_;  // Refreshes the view while a worker is absent.
  bool ticking_ = false;
  StallClock stall_;
  bool querying_ = false;  // Whether a query to all the children is under way.

  std::optional<Value> references_;  // See FindDataReferences.
  bool may_locate_ = true;  // False from one attempt to locate the data until the next tick.
  InputVersions copies_;    // Of the references that several workers hold.
  InputVersions inputs_;    // Of what is to be compared at the end.

  std::vector<ClientGroup> groups_;
  std::optional<RangeCombiner> combiner_;  // Set once the groups are.
  bool dispatching_ = false;
  std::list<RunningRange> running_;
  absl::flat_hash_map<const Child*, int64_t> running_blocks_;
  int64_t last_client_ = SinkResult::kNoClient;  // See LastClientThatMatters.
  int64_t skipped_ = 0;                          // Clients that were left out.
  bool lost_worker_ = false;
  TrafficObserver::Size aggregated_;
  DeviceUse device_use_;
};

Pending<PassResult> ComposedPass::Start() {
  Pending<PassResult> pending = promise_.pending();
  OnStrand([this] { Begin(); })();
  return pending;
}

}  // namespace

Pending<PassResult> RunComposedPass(std::shared_ptr<PoolState> pool, Pass pass,
                                    const CancelToken& cancel) {
  return std::make_shared<ComposedPass>(std::move(pool), std::move(pass), cancel, /*attempt=*/1)
      ->Start();
}

}  // namespace muster::internal
