#include "muster/executors/internal/composed_pass.h"

#include <algorithm>
#include <list>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/time/clock.h"
#include "muster/base/internal/counters.h"
#include "muster/base/internal/timer.h"
#include "muster/base/status.h"
#include "muster/executors/internal/calls.h"
#include "muster/executors/internal/handed_back.h"
#include "muster/executors/internal/pass_trace.h"
#include "muster/executors/internal/range_combiner.h"
#include "muster/executors/internal/strand.h"

namespace muster::internal {
namespace {

constexpr absl::StatusCode kAborted = absl::StatusCode::kAborted;

// All its state is touched on one strand, and each event ends in Advance, which decides what is
// next.
class ComposedPass : public std::enable_shared_from_this<ComposedPass> {
 public:
  ComposedPass(std::shared_ptr<Roster> roster, Pass pass, const CancelToken& cancel)
      : roster_(std::move(roster)),
        setup_(roster_->composition()),
        strand_(std::make_shared<Strand>(setup_.scheduler)),
        pass_(std::move(pass)),
        stop_(cancel) {}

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

  void Begin() {
    children_ = roster_->Refresh();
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
    if (setup_.in_process || combiner_->folds_in_order()) return;
    for (ClientGroup& group : groups_) {
      const int64_t holders = CountHolders(group);
      if (holders > 1) group.FindHeavyBlocks(pass_, 1 / (16 * static_cast<double>(holders)));
    }
  }

  void Advance() {
    if (done_) return;
    if (stop_.token().cancelled()) return Finish(stop_.token().status());
    WatchChildren();
    if (!combiner_) return LocateData();

    last_client_ = combiner_->LastClientThatMatters();
    for (const Flight& flight : flights_) {
      if (flight.first_client > last_client_) flight.stop.Cancel();
    }
    if (setup_.faults.on_missing_clients && references_) SkipUnheldClients();
    for (const auto& child : children_) {
      while (HasRoom(*child) && Dispatch(child)) stalled_since_.reset();
    }
    if (!flights_.empty() || combiner_->busy()) return;
    const auto waiting =
        std::ranges::find_if(groups_, [&](const ClientGroup& g) { return HasWork(g); });
    waiting == groups_.end() ? Succeed() : WaitForHolder(*waiting);
  }

  // While a child is not well, it is probed now and then.
  void WatchChildren() {
    if (std::ranges::all_of(children_, IsWell) && !stalled_since_) return;
    for (const auto& child : children_) child->ProbeIfDue(OnStrand([] {}));
    if (std::exchange(ticking_, true)) return;
    tick_ = Timer(Child::kProbeInterval, OnStrand([this] {
                    ticking_ = false;
                    children_ = roster_->Refresh();
                    may_locate_ = !locating_;
                  }));
  }

  static bool IsWell(const std::shared_ptr<Child>& child) { return child->threads() > 0; }

  // The clients are grouped once, when all have a holder or there is no point in waiting for one.
  void LocateData() {
    if (!may_locate_ || std::ranges::any_of(children_, &Child::is_new)) return;
    may_locate_ = false;
    locating_ = true;
    Children well;
    std::ranges::copy_if(children_, std::back_inserter(well), IsWell);
    AskForHoldings(well, *references_, stop_.token())
        .OnReady(OnStrand([this](const absl::StatusOr<std::vector<Holdings>>& holdings) {
          locating_ = false;
          if (stop_.token().cancelled()) return;
          std::vector<ClientGroup> groups = GroupByHolders(pass_.range, *holdings);
          const auto unheld =
              std::ranges::find_if(groups, [&](const auto& g) { return CountHolders(g) == 0; });
          if (unheld == groups.end() || (setup_.faults.on_missing_clients && !holdings->empty())) {
            stalled_since_.reset();
            SetGroups(std::move(groups));
          } else if (holdings->size() == children_.size()) {
            Finish(NotFound("no worker has ", DescribeNextClient(*unheld)));
          } else {
            WaitForHolder(*unheld);
          }
        }));
  }

  int64_t CountHolders(const ClientGroup& group) const {
    return std::ranges::count_if(children_, [&](const auto& child) {
      return group.Allows(*child) && child->failure().ok();
    });
  }

  std::string DescribeNextClient(const ClientGroup& group) const {
    const int64_t offset = group.NextOffset();
    return Concat(Join((*references_)[offset].elements(), " and "), " for client ",
                  pass_.range.ClientAt(offset));
  }

  void WaitForHolder(const ClientGroup& group) {
    if (!stalled_since_) stalled_since_ = absl::Now();
    WatchChildren();
    if (absl::Now() - *stalled_since_ < setup_.faults.patience) return;
    if (std::ranges::any_of(children_, &Child::is_new)) return;  // Its probe has a time limit.
    const std::string what =
        group.is_for_any_child() ? "" : Concat(" that has ", DescribeNextClient(group));
    Finish(Error(kAborted, "no worker is left", what, ". ", DescribeFailures(children_)));
  }

  void SkipUnheldClients() {
    if (std::ranges::none_of(children_, IsWell)) return;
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
                             : blocks_in_flight_[&child] < child.threads();
  }

  size_t RangesAtOnce() const {
    return combiner_->folds_in_order() ? setup_.scheduler->threads() + 1 : 2;
  }

  int64_t CountThreads() const {
    if (setup_.in_process) return setup_.scheduler->threads();
    int64_t threads = 0;
    for (const auto& child : children_) threads += child->threads();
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

  bool Dispatch(const std::shared_ptr<Child>& child) {
    const std::optional<size_t> index = ChooseGroup(*child);
    if (!index) return false;
    ClientGroup& group = groups_[*index];
    const std::optional<ClientGroup::Share> heavy = group.TakeHeavy();
    const ClientGroup::Share share = heavy ? *heavy : group.Take(ChooseSize(group));
    Pass slice = group.Slice(pass_, share.subtree);
    combiner_->AdaptForChild(slice);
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
    if (result.ok()) {
      // A worker that is stopping still finishes ranges, but is not back for that.
      if (!IsHandedBack(flight.child->failure())) flight.child->ReportSuccess(result->threads);
      return combiner_->Add(flight.group, flight.share.subtree, *std::move(result));
    }
    if (stop_.token().cancelled() || flight.first_client > last_client_) return;
    if (setup_.in_process) return Finish(result.status());
    flight.child->ReportFailure(result.status());
    if (IsHandedBack(result.status()) || ++flight.share.tries < setup_.faults.max_tries) {
      counters.ranges_retried.Add();
      if (flight.share.tries > 1) DoubtIdleChildren();
      return group.PutBack(flight.share);
    }
    Finish(Error(kAborted, "gave up on the range from client ", flight.first_client,
                 " after losing ", flight.share.tries, " workers that ran it. ",
                 DescribeFailures(children_)));
  }

  // Workers often go together, as when a pool is scaled down. Those that went while they were idle
  // must not use up a range's tries.
  void DoubtIdleChildren() {
    for (const auto& child : children_) {
      if (blocks_in_flight_[child.get()] == 0) child->Doubt();
    }
  }

  void Succeed() {
    if (skipped_ == pass_.range.count && skipped_ > 0) {
      return Finish(
          Error(kAborted, "no worker has the data of any client. ", DescribeFailures(children_)));
    }
    if (skipped_ > 0)
      setup_.faults.on_missing_clients({pass_.range.count - skipped_, pass_.range.count});
    Finish(PassResult{combiner_->TakeResults(), CountThreads()});
  }

  void Finish(absl::StatusOr<PassResult> result) {
    if (std::exchange(done_, true)) return;
    on_cancel_ = {};
    tick_ = {};
    stop_.Cancel();
    // A probe may keep this object for a while, but not the values.
    combiner_.reset();
    pass_ = {};
    promise_.Set(std::move(result));
  }

  const std::shared_ptr<Roster> roster_;
  const Composition& setup_;
  const std::shared_ptr<Strand> strand_;
  Pass pass_;
  const CancelSource stop_;
  Promise<PassResult> promise_;
  CancelRegistration on_cancel_;
  bool done_ = false;

  Children children_;
  Timer tick_;
  bool ticking_ = false;
  std::optional<absl::Time> stalled_since_;

  std::optional<Value> references_;
  bool may_locate_ = true;
  bool locating_ = false;

  std::vector<ClientGroup> groups_;
  std::optional<RangeCombiner> combiner_;  // Set once the groups are.
  std::list<Flight> flights_;
  absl::flat_hash_map<const Child*, int64_t> blocks_in_flight_;
  int64_t last_client_ = SinkResult::kNoClient;
  int64_t skipped_ = 0;
};

Pending<PassResult> ComposedPass::Start() {
  Pending<PassResult> pending = promise_.pending();
  OnStrand([this] { Begin(); })();
  return pending;
}

}  // namespace

Pending<PassResult> RunComposedPass(std::shared_ptr<Roster> roster, Pass pass,
                                    const CancelToken& cancel) {
  return std::make_shared<ComposedPass>(std::move(roster), std::move(pass), cancel)->Start();
}

}  // namespace muster::internal
