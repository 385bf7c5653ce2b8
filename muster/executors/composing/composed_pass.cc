#include "muster/executors/composing/composed_pass.h"

#include <algorithm>
#include <list>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/time/clock.h"
#include "muster/base/status.h"
#include "muster/base/support/counters.h"
#include "muster/base/support/timer.h"
#include "muster/executors/composing/data_placement.h"
#include "muster/executors/composing/numerics_choice.h"
#include "muster/executors/composing/pool_view.h"
#include "muster/executors/composing/range_combiner.h"
#include "muster/executors/composing/stall_clock.h"
#include "muster/executors/composing/strand.h"
#include "muster/executors/internal/calls.h"
#include "muster/executors/passes/pass_trace.h"
#include "muster/executors/support/pool_errors.h"
#include "muster/kernels/numerics.h"

namespace muster::internal {
namespace {

constexpr absl::StatusCode kAborted = absl::StatusCode::kAborted;

// A bad argument gives the same error anywhere. Other errors, such as an unknown op or a missing
// file, may be particular to the worker.
void NameWorkerInErrors(PassResult& result, const Child& child) {
  for (SinkResult& sink : result.sinks) {
    const absl::Status status = sink.value.status();
    if (status.ok() || absl::IsInvalidArgument(status) || absl::IsOutOfRange(status)) continue;
    sink.value = Annotate(status, "worker ", child.name());
  }
}

// A pass chooses its numerics class, finds out who holds its clients' data, runs the ranges, and
// last compares between the workers whatever else the clients have read by name.
//
// All its state is touched on one strand, and each event ends in Advance, which decides what is
// next.
class ComposedPass : public std::enable_shared_from_this<ComposedPass> {
 public:
  ComposedPass(std::shared_ptr<Roster> roster, Pass pass, const CancelToken& cancel, int attempt)
      : roster_(std::move(roster)),
        setup_(roster_->composition()),
        strand_(std::make_shared<Strand>(setup_.scheduler)),
        pass_(std::move(pass)),
        attempt_(attempt),
        cancel_(cancel),
        stop_(cancel),
        view_(roster_, pass_.delegation.route) {}

  Pending<PassResult> Start();

 private:
  struct Flight {
    std::shared_ptr<Child> child;
    size_t group;
    ClientGroup::Share share;
    int64_t first_client;
    CancelSource stop;
    std::optional<RangeTrace> trace;
  };

  // A callback for any thread, which handles its event on the strand.
  template <typename Handler>
  auto OnStrand(Handler handler) {
    return [self = shared_from_this(), handler = std::move(handler)](auto... event) mutable {
      self->strand_->Post(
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
  bool MaySkipClients() const { return setup_.faults.on_missing_clients && !has_parent(); }

  void Begin() {
    view_.Refresh();
    view_.set_numerics(setup_.in_process ? NumericsClass() : pass_.delegation.numerics);
    if (!setup_.in_process && !pass_.shared_digests) {
      pass_.shared_digests = std::make_shared<SharedDigests>();
    }
    on_cancel_ = stop_.token().OnCancel(OnStrand([] {}));
    if (!setup_.in_process) references_ = FindDataReferences(pass_);
    if (references_) {
      pass_.kept_bytes = 0;  // Kept members would bring what was made of the data over the wire.
    } else {
      SetGroups(pass_.range.count > 0 ? std::vector{ClientGroup(pass_.range, {}, std::nullopt)}
                                      : std::vector<ClientGroup>());
    }
  }

  void SetGroups(std::vector<ClientGroup> groups) {
    groups_ = std::move(groups);
    combiner_.emplace(pass_, groups_,
                      [this](const Value& function, Value argument, const RandomKey& key,
                             RangeCombiner::Then then) {
                        CallThrough(*setup_.server, function, std::move(argument), key,
                                    stop_.token())
                            .OnReady(OnStrand(std::move(then)));
                      });
  }

  void Advance() {
    if (done_) return;
    if (stop_.token().cancelled()) return Finish(stop_.token().status());
    if (pass_.range.count == 0) return Succeed();
    if (!setup_.in_process) {
      WatchChildren();
      SurveyCoordinators();
      if (!SettleNumerics()) return;
    }
    if (!combiner_) return LocateData();

    if (!std::exchange(dealing_, true)) FindHeavyBlocks();
    last_client_ = combiner_->LastClientThatMatters();
    for (const Flight& flight : flights_) {
      if (flight.first_client > last_client_) flight.stop.Cancel();
    }
    if (MaySkipClients() && references_) SkipUnheldClients();
    for (const auto& child : children()) {
      while (HasRoom(*child) && Dispatch(child)) stall_.Pause();
    }
    if (!flights_.empty() || combiner_->busy()) return;
    const auto waiting =
        std::ranges::find_if(groups_, [&](const ClientGroup& g) { return HasWork(g); });
    waiting == groups_.end() ? CompareInputs() : WaitForHolder(*waiting);
  }

  // While a worker is not well, it is probed now and then, or its coordinator is asked again.
  void WatchChildren() {
    if (!view_.HasAbsentWorkers() && !stall_.running()) return;
    for (const auto& child : children()) child->ProbeIfDue(OnStrand([] {}));
    if (std::exchange(ticking_, true)) return;
    tick_ = Timer(Child::kProbeInterval, OnStrand([this] {
                    ticking_ = false;
                    view_.Refresh();
                    may_locate_ = true;
                  }));
  }

  // A coordinator is offered ranges only once it has said that it has workers for this pass.
  void SurveyCoordinators() {
    for (const auto& child : view_.TakeDueCoordinators()) {
      view_.Ask({child}, {}, stop_.token())
          .OnReady(OnStrand([this, child](const absl::StatusOr<Answers>& answers) {
            if (answers->empty()) return view_.Forget(*child);
            const absl::Status failure = MergeAnswers(*answers).failure;
            failure.ok() ? view_.Record(answers->front()) : FailCall(failure);
          }));
    }
  }

  // Returns whether the pass has its class.
  bool SettleNumerics() {
    if (!view_.numerics().empty()) return true;
    if (const auto chosen = ChooseNumerics(*roster_, view_, absl::Now() - started_)) {
      view_.set_numerics(*chosen);
      stall_.Reset();
      return true;
    }
    if (view_.Classes().empty()) WaitForWorker("");
    return false;
  }

  // Asks every child, and gives `then` the answers and their sum.
  void Inquire(const Inquiry& inquiry, absl::AnyInvocable<void(const Answers&, Survey)> then) {
    inquiring_ = true;
    view_.Ask(view_.Reachable(), inquiry, stop_.token())
        .OnReady(OnStrand(
            [this, then = std::move(then)](const absl::StatusOr<Answers>& answers) mutable {
              inquiring_ = false;
              if (stop_.token().cancelled()) return;
              Survey all = MergeAnswers(*answers);
              all.failure.ok() ? then(*answers, std::move(all)) : FailCall(all.failure);
            }));
  }

  // A worker that is slower than the others to answer its first probe must not be overlooked.
  bool MayInquire() const { return !inquiring_ && !view_.AwaitsAnswers(); }

  void LocateData() {
    if (!may_locate_ || !MayInquire()) return;
    may_locate_ = false;
    Inquire({.locate = *references_},
            [this](const Answers& answers, const Survey& all) { GroupClients(answers, all); });
  }

  // The clients are grouped once, when all have a holder or there is no point in waiting for one.
  void GroupClients(const Answers& answers, const Survey& all) {
    for (const Answer& answer : answers) view_.Record(answer);
    std::vector<ClientGroup> groups = GroupByHolders(pass_.range, answers, view_.numerics());
    const auto unheld =
        std::ranges::find_if(groups, [&](const auto& g) { return CountHolders(g) == 0; });
    if (unheld != groups.end()) {
      if (view_.HasReturned(answers)) return WaitForHolder(*unheld);
      // Such a client is not missing, so it is never left out.
      const auto stranded = FindStrandedClient(pass_.range.count, answers, view_.numerics());
      const bool may_skip = MaySkipClients() && !stranded && HasUsableChild();
      if (!may_skip && view_.HasAbsentWorkers()) return WaitForHolder(*unheld);
      if (stranded) {
        return FailCall(FailedPrecondition(
            "the worker ", stranded->holder, " holds ", DescribeClient(stranded->offset),
            ", but with ", DescribeOtherNumerics(stranded->numerics, view_.numerics())));
      }
      if (!may_skip)
        return Finish(NotFound("no worker has ", DescribeClient(unheld->NextOffset())));
    }
    stall_.Reset();
    CompareCopies(FindReplicated(*references_, all), std::move(groups));
  }

  void CompareCopies(std::vector<Value> replicated, std::vector<ClientGroup> groups) {
    if (replicated.empty()) return SetGroups(std::move(groups));
    Inquire({.identify = std::move(replicated)},
            [this, groups = std::move(groups)](const Answers&, Survey all) mutable {
              copies_ = std::move(all.versions);
              const absl::Status agreement = copies_.CheckAgreement(/*all_must_have=*/false);
              agreement.ok() ? SetGroups(std::move(groups)) : FailCall(agreement);
            });
  }

  // Only a run shows which files a graph opens. Every worker is then asked for its version of them,
  // so that the outcome does not depend on which workers were given ranges. A coordinator leaves
  // that to the pool at the top, which reaches them all.
  void CompareInputs() {
    if (inputs_.empty() || has_parent()) return Succeed();
    if (!MayInquire()) return;
    Inquire({.identify = inputs_.Inputs()}, [this](const Answers&, const Survey& all) {
      inputs_.Merge(all.versions);
      // Where references tie clients to workers, a file may belong to one worker's clients alone.
      const absl::Status agreement = inputs_.CheckAgreement(/*all_must_have=*/!references_);
      agreement.ok() ? Succeed() : FailCall(agreement);
    });
  }

  void FindHeavyBlocks() {
    if (setup_.in_process || combiner_->folds_in_order()) return;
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
    if (view_.AwaitsAnswers() || (!has_parent() && stall_.elapsed() < setup_.faults.patience)) {
      return;
    }
    const std::string message = Concat("no worker is left", which, ". ", view_.DescribeUnusable());
    // If every worker of the run's class has been replaced, later calls must be free to start anew.
    if (!has_parent() && !view_.HasAbsentWorkers() && !HasUsableChild()) roster_->ForgetNumerics();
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
    return setup_.in_process ? flights_.size() < RangesAtOnce()
                             : blocks_in_flight_[&child] < view_.ThreadsOf(child);
  }

  size_t RangesAtOnce() const {
    return combiner_->folds_in_order() ? setup_.scheduler->threads() + 1 : 2;
  }

  int64_t CountThreads() const {
    if (setup_.in_process) return setup_.scheduler->threads();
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
    const bool crowded = combiner_->folds_in_order() &&
                         combiner_->parked() >= 2 * CountThreads() * BlockSize(pass_.range.total);
    return chosen && (!crowded || combiner_->Awaits(groups_[*chosen].NextOffset())) ? chosen
                                                                                    : std::nullopt;
  }

  int64_t ChooseSize(const ClientGroup& group) const {
    if (combiner_->folds_in_order()) return 1;
    const int64_t holders = CountHolders(group);
    if (setup_.in_process) return std::max<int64_t>(group.total_blocks() / holders, CountThreads());
    return holders <= 1 ? group.waiting_blocks() : group.waiting_blocks() / (2 * holders);
  }

  Delegation DelegationTo(const Child& child) const {
    Delegation delegation = pass_.delegation;
    if (setup_.in_process) return delegation;
    delegation.route = view_.RouteTo(child);
    delegation.numerics = view_.numerics();
    delegation.measures_traffic |= setup_.observer != nullptr;
    // A lone worker has nobody to disagree with.
    delegation.identifies_inputs |= children().size() > 1 || child.profile().coordinator != 0;
    return delegation;
  }

  bool Dispatch(const std::shared_ptr<Child>& child) {
    const std::optional<size_t> index = ChooseGroup(*child);
    if (!index) return false;
    ClientGroup& group = groups_[*index];
    const std::optional<ClientGroup::Share> heavy = group.TakeHeavy();
    const ClientGroup::Share share = heavy ? *heavy : group.Take(ChooseSize(group));
    Pass slice = group.Slice(pass_, share.subtree);
    combiner_->AdaptForChild(slice);
    slice.delegation = DelegationTo(*child);
    slice.shared_digests = pass_.shared_digests;
    const auto flight = flights_.insert(
        flights_.end(), {child, *index, share, slice.range.ClientAt(0),
                         CancelSource(stop_.token(), absl::Now() + setup_.faults.range_timeout)});
    if (!setup_.in_process) flight->trace.emplace(pass_, slice);
    blocks_in_flight_[child.get()] += group.CountBlocksIn(share.subtree);
    child->runner()
        .Run(std::move(slice), flight->stop.token())
        .OnReady(OnStrand([this, flight](absl::StatusOr<PassResult> result) {
          Land(*flight, std::move(result));
          flights_.erase(flight);
        }));
    return true;
  }

  void Land(Flight& flight, absl::StatusOr<PassResult> result) {
    ClientGroup& group = groups_[flight.group];
    blocks_in_flight_[flight.child.get()] -= group.CountBlocksIn(flight.share.subtree);
    if (flight.trace) flight.trace->End(flight.child->name(), result.status());
    if (!IsRefusal(result.status())) stall_.Reset();
    if (result.ok()) return Accept(flight, *std::move(result));
    if (stop_.token().cancelled() || flight.first_client > last_client_) return;
    if (setup_.in_process || IsOwnFailure(result.status())) return Finish(result.status());
    ShouldStartOver(flight) ? StartOver() : Retry(flight, result.status());
  }

  // A coordinator that fails a range may have lost only one of its holders. To count it as lost
  // would leave out the clients of all the others, so the clients are located and grouped anew.
  bool ShouldStartOver(const Flight& failed) const {
    return MaySkipClients() && references_ && failed.child->profile().coordinator != 0 &&
           CountHolders(groups_[failed.group]) <= 1 && attempt_ < setup_.faults.max_tries;
  }

  void StartOver() {
    const auto next = std::make_shared<ComposedPass>(roster_, pass_, cancel_, attempt_ + 1);
    Stop();
    next->Start().OnReady(
        [promise = std::move(promise_)](absl::StatusOr<PassResult> result) mutable {
          promise.Set(std::move(result));
        });
  }

  void Accept(const Flight& flight, PassResult result) {
    Child& child = *flight.child;
    // A worker that is stopping still finishes ranges, but is not back for that.
    if (!IsHandedBack(child.failure())) child.ReportSuccess(result);
    if (!setup_.in_process) {
      // Since its last probe, the worker may have been replaced by one of another class.
      if (result.report.numerics != view_.numerics()) {
        return groups_[flight.group].PutBack(flight.share);
      }
      NameWorkerInErrors(result, child);
    }
    aggregated_ += result.report.aggregated;
    inputs_.Merge(result.report.inputs, setup_.in_process ? "" : child.name());
    combiner_->Add(flight.group, flight.share.subtree, std::move(result));
  }

  void Retry(Flight& flight, const absl::Status& failure) {
    flight.child->ReportFailure(failure);
    view_.Forget(*flight.child);
    // It may come back with other data, so the copies are compared once more at the end.
    inputs_.Merge(std::exchange(copies_, {}));
    if (!IsHandedBack(failure) && !IsRefusal(failure)) {
      lost_worker_ = true;
      ++flight.share.tries;
    }
    if (flight.share.tries >= setup_.faults.max_tries) {
      return Finish(Error(kAborted, "gave up on the range from client ", flight.first_client,
                          " after losing ", flight.share.tries, " workers that ran it. ",
                          view_.DescribeAbsent()));
    }
    counters.ranges_retried.Add();
    if (flight.share.tries > 1) DoubtIdleChildren();
    groups_[flight.group].PutBack(flight.share);
  }

  // Workers often go together, as when a pool is scaled down. Those that went while they were idle
  // must not use up a range's tries.
  void DoubtIdleChildren() {
    for (const auto& child : children()) {
      if (blocks_in_flight_[child.get()] > 0) continue;
      child->Doubt();
      view_.Forget(*child);
    }
  }

  void Succeed() {
    if (skipped_ == pass_.range.count && skipped_ > 0) {
      return Finish(
          Error(kAborted, "no worker has the data of any client. ", view_.DescribeUnusable()));
    }
    if (skipped_ > 0)
      setup_.faults.on_missing_clients({pass_.range.count - skipped_, pass_.range.count});
    FinishWith(combiner_->TakeResults());
  }

  // For an error that no other worker would mend. It goes into the sinks, where a parent takes it
  // for the computation's own and does not try again.
  void FailCall(const absl::Status& status) {
    if (IsOwnFailure(status)) return Finish(status);
    FinishWith(std::vector(pass_.sinks.size(), SinkResult{status, pass_.range.ClientAt(0)}));
  }

  void FinishWith(std::vector<SinkResult> sinks) {
    if (setup_.observer) setup_.observer->OnAggregateAtWorkers(aggregated_);
    const int64_t id = setup_.in_process ? 0 : roster_->id();
    Finish(PassResult{std::move(sinks), CountThreads(),
                      RangeReport{view_.numerics(), id, aggregated_, std::move(inputs_)}});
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

  const std::shared_ptr<Roster> roster_;
  const Composition& setup_;
  const std::shared_ptr<Strand> strand_;
  Pass pass_;
  const int attempt_;
  const CancelToken cancel_;
  const CancelSource stop_;
  Promise<PassResult> promise_;
  CancelRegistration on_cancel_;
  bool done_ = false;

  PoolView view_;
  const absl::Time started_ = absl::Now();
  Timer tick_;
  bool ticking_ = false;
  StallClock stall_;
  bool inquiring_ = false;

  std::optional<Value> references_;
  bool may_locate_ = true;
  InputVersions copies_;  // Of the references that several workers hold.
  InputVersions inputs_;  // Of what is to be compared at the end.

  std::vector<ClientGroup> groups_;
  std::optional<RangeCombiner> combiner_;  // Set once the groups are.
  bool dealing_ = false;
  std::list<Flight> flights_;
  absl::flat_hash_map<const Child*, int64_t> blocks_in_flight_;
  int64_t last_client_ = SinkResult::kNoClient;
  int64_t skipped_ = 0;
  bool lost_worker_ = false;
  TrafficObserver::Size aggregated_;
};

Pending<PassResult> ComposedPass::Start() {
  Pending<PassResult> pending = promise_.pending();
  OnStrand([this] { Begin(); })();
  return pending;
}

}  // namespace

Pending<PassResult> RunComposedPass(std::shared_ptr<Roster> roster, Pass pass,
                                    const CancelToken& cancel) {
  return std::make_shared<ComposedPass>(std::move(roster), std::move(pass), cancel, /*attempt=*/1)
      ->Start();
}

}  // namespace muster::internal
