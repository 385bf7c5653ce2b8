#include "muster/executors/federating/local_runner.h"

#include <algorithm>
#include <chrono>
#include <list>
#include <map>
#include <mutex>
#include <utility>

#include "muster/base/status.h"
#include "muster/base/support/counters.h"
#include "muster/base/support/timeline.h"
#include "muster/executors/composing/data_placement.h"
#include "muster/executors/eager/builtins.h"
#include "muster/executors/eager/local_inputs.h"
#include "muster/executors/federating/client_steps.h"
#include "muster/executors/observer.h"
#include "muster/executors/passes/gathered_members.h"
#include "muster/executors/passes/merge_tree.h"
#include "muster/executors/passes/pool_codec.h"
#include "muster/kernels/numerics.h"

namespace muster::internal {
namespace {

// For a child that has only handles. It waits, so it is used on the blocking pool.
class WaitingCaller final : public DirectCaller {
 public:
  explicit WaitingCaller(std::shared_ptr<Executor> child) : child_(std::move(child)) {}

  absl::StatusOr<Value> Call(const Value& function, std::optional<Value> argument,
                             const RandomKey& key, const CancelToken& cancel) override {
    return CallThrough(*child_, function, std::move(argument), key, cancel).Wait();
  }

 private:
  const std::shared_ptr<Executor> child_;
};

struct Workplace {
  void Post(Scheduler::Task task) const {
    blocks ? options.scheduler->PostBlocking(std::move(task))
           : options.scheduler->Post(std::move(task));
  }

  std::shared_ptr<DirectCaller> caller;
  bool blocks = false;
  FederatingOptions options;
};

absl::StatusOr<InputVersions> IdentifyHere(DirectCaller& caller, std::vector<Value> inputs,
                                           const CancelToken& cancel) {
  if (inputs.empty()) return InputVersions();
  MUSTER_ASSIGN_OR_RETURN(
      const Value versions,
      caller.Call(IntrinsicValue(kIdentifyUri),
                  Value::AtAllClients(Value::Tuple(std::move(inputs))), {}, cancel));
  return DecodeVersions(versions);
}

absl::StatusOr<Survey> SurveyHere(const Workplace& place, Inquiry inquiry,
                                  const CancelToken& cancel) {
  Survey survey;
  Survey::Workers& self = survey.by_numerics[NumericsClass()];
  self.threads = place.options.scheduler->threads();
  if (!inquiry.locate.elements().empty()) {
    MUSTER_ASSIGN_OR_RETURN(const Value held,
                            place.caller->Call(IntrinsicValue(kLocateUri),
                                               Value::AtAllClients(inquiry.locate), {}, cancel));
    const std::span flags = held.tensor().values<bool>();
    self.copies.assign(flags.begin(), flags.end());
  }
  MUSTER_ASSIGN_OR_RETURN(survey.versions,
                          IdentifyHere(*place.caller, std::move(inquiry.identify), cancel));
  return survey;
}

// One pass. A lane is a task that takes runs of clients in order and does all their work. No lane
// ever waits: it parks what it cannot fold yet, and stops while too much is parked.
class LocalPass : public std::enable_shared_from_this<LocalPass> {
 public:
  LocalPass(std::shared_ptr<const Workplace> place, Pass pass, CancelToken cancel)
      : place_(std::move(place)),
        pass_(std::move(pass)),
        cancel_(std::move(cancel)),
        steps_(pass_, *place_->caller),
        results_(pass_.sinks.size()) {
    for (const Sink& sink : pass_.sinks) {
      Fold& fold = folds_.emplace_back(pass_.range);
      if (sink.kind == Sink::Kind::kOrdered) fold.state = sink.zero();
      if (sink.kind == Sink::Kind::kTree) block_ = BlockSize(pass_.range.total);
    }
    run_length_ =
        CountBlocks(std::min(place_->options.clients_per_thread, pass_.range.count + 1), block_) *
        block_;
  }

  Pending<PassResult> Start() {
    Pending<PassResult> pending = promise_.pending();
    std::unique_lock lock(mutex_);
    AddLanes();
    if (lanes_.empty()) Finish(std::move(lock));
    return pending;
  }

 private:
  struct Fold {
    explicit Fold(const ClientRange& range) : tree(range), members(range.count) {}

    MergeTree tree;
    GatheredMembers members;

    // Of an ordered fold. The state is missing while a lane works on it.
    std::optional<Value> state;
    int64_t next = 0;
    std::map<int64_t, Value> parked;
  };

  struct Lane {
    CancelSource stop;
    int64_t first_offset = 0;  // Of the run that it is on.
    ClientSteps::Members members;
    std::vector<absl::StatusOr<Value>> block_states;
    TrafficObserver::Size aggregated;
    UsedInputs inputs;
  };
  using LaneIterator = std::list<Lane>::iterator;

  int64_t max_lanes() const { return place_->options.scheduler->threads(); }

  bool CanClaim() const {
    return unclaimed_ < pass_.range.count && pass_.range.ClientAt(unclaimed_) <= last_client_ &&
           parked_ < 2 * max_lanes() && !cancel_.cancelled();
  }

  void AddLanes() {
    const int64_t runs = CountBlocks(pass_.range.count - unclaimed_, run_length_);
    for (int64_t added = 0; added < runs && std::ssize(lanes_) < max_lanes() && CanClaim();
         ++added) {
      Post(lanes_.insert(lanes_.end(), Lane{CancelSource(cancel_)}));
    }
  }

  void Post(LaneIterator lane) {
    place_->Post([self = shared_from_this(), lane] { self->RunLane(lane); });
  }

  void RunLane(LaneIterator lane) {
    // Going back to the queue now and then lets other calls have a turn.
    const auto turn_ends = std::chrono::steady_clock::now() + std::chrono::milliseconds(10);
    std::unique_lock lock(mutex_);
    while (CanClaim()) {
      const int64_t first = lane->first_offset = unclaimed_;
      const int64_t end = unclaimed_ = std::min(pass_.range.count, first + run_length_);
      AddLanes();
      lock.unlock();
      RunClients(*lane, first, end);
      if (std::chrono::steady_clock::now() > turn_ends) return Post(lane);
      lock.lock();
    }
    aggregated_ += lane->aggregated;
    inputs_.Merge(std::move(lane->inputs));
    lanes_.erase(lane);
    if (lanes_.empty()) Finish(std::move(lock));
  }

  void RunClients(Lane& lane, int64_t first, int64_t end) try {
    const UsedInputs::Scope recording(pass_.delegation.identifies_inputs ? &lane.inputs : nullptr);
    lane.block_states.resize(pass_.sinks.size(), Value());
    for (int64_t offset = first; offset < end && !lane.stop.token().cancelled(); ++offset) {
      const ClientSpan span(pass_.timeline.get(), pass_.range.ClientAt(offset));
      counters.clients_run.Add();
      steps_.Run(offset, lane.members, lane.stop.token());
      for (size_t sink = 0; sink < pass_.sinks.size(); ++sink) Deliver(lane, sink, offset);
    }
  } catch (...) {
    for (size_t sink = 0; sink < pass_.sinks.size(); ++sink)
      Fail(sink, first, StatusFromCurrentException());
  }

  void Deliver(Lane& lane, size_t index, int64_t offset) {
    const Sink& sink = pass_.sinks[index];
    absl::StatusOr<Value> member = lane.members.Take(sink.step);
    if (!member.ok()) Fail(index, offset, member.status());
    if (member.ok() && (sink.folds() || sink.kind == Sink::Kind::kForward)) {
      if (const auto& observer = place_->options.observer) {
        observer->OnAggregate(*member, pass_.range.ClientAt(offset));
      }
      if (pass_.delegation.measures_traffic) lane.aggregated += TrafficObserver::Size::Of(*member);
    }
    if (sink.kind == Sink::Kind::kTree) return AddToBlock(lane, index, offset, std::move(member));
    if (!member.ok()) return;
    sink.kind == Sink::Kind::kOrdered ? FoldInOrder(index, offset, *std::move(member))
                                      : Collect(index, offset, *std::move(member));
  }

  absl::StatusOr<Value> Accumulate(size_t index, int64_t offset, Value state, Value member,
                                   const CancelToken& cancel) {
    const Sink& sink = pass_.sinks[index];
    absl::StatusOr<Value> next =
        place_->caller->Call(sink.accumulate(), TupleOf(std::move(state), std::move(member)),
                             sink.key.ForClient(pass_.range.ClientAt(offset)), cancel);
    if (!next.ok()) Fail(index, offset, next.status());
    return next;
  }

  void AddToBlock(Lane& lane, size_t index, int64_t offset, absl::StatusOr<Value> member) {
    const Sink& sink = pass_.sinks[index];
    absl::StatusOr<Value>& state = lane.block_states[index];
    if (offset % block_ == 0) state = sink.zero();
    if (!member.ok()) state = member.status();
    if (!state.ok()) return;
    state = Accumulate(index, offset, *std::move(state), *std::move(member), lane.stop.token());
    if ((offset + 1) % block_ != 0 && offset + 1 != pass_.range.count) return;

    for (Subtree subtree{0, (pass_.range.first + offset) / block_}; state.ok();) {
      std::unique_lock lock(mutex_);
      if (results_[index].failed()) return;
      std::optional<MergeTree::Merge> merge = folds_[index].tree.Add(subtree, *std::move(state));
      lock.unlock();
      if (!merge) return;
      subtree = merge->parent;
      state = place_->caller->Call(sink.merge(),
                                   TupleOf(std::move(merge->left), std::move(merge->right)),
                                   subtree.KeyFrom(sink.key), lane.stop.token());
      if (!state.ok()) Fail(index, offset, state.status());
    }
  }

  // Whoever brings the next member in order folds it, and those parked behind it.
  void FoldInOrder(size_t index, int64_t offset, Value member) {
    Fold& fold = folds_[index];
    std::unique_lock lock(mutex_);
    if (pass_.range.ClientAt(offset) > results_[index].failed_client) return;
    fold.parked.emplace(offset, std::move(member));
    ++parked_;
    while (fold.state && !fold.parked.empty() && fold.parked.begin()->first == fold.next) {
      auto entry = fold.parked.extract(fold.parked.begin());
      Value state = *std::exchange(fold.state, std::nullopt);
      --parked_;
      AddLanes();
      lock.unlock();
      absl::StatusOr<Value> next =
          Accumulate(index, entry.key(), std::move(state), std::move(entry.mapped()), cancel_);
      if (!next.ok()) return;
      lock.lock();
      fold.state = *std::move(next);
      ++fold.next;
    }
  }

  void Collect(size_t index, int64_t offset, Value member) {
    const bool optional = pass_.sinks[index].kind == Sink::Kind::kKeep;
    const size_t bytes = optional ? member.MemorySize() : 0;
    std::unique_lock lock(mutex_);
    if (results_[index].failed()) return;
    const absl::Status status = (kept_bytes_ += bytes) > pass_.kept_bytes && optional
                                    ? absl::ResourceExhaustedError("too much to keep")
                                    : folds_[index].members.Put(offset, std::move(member));
    lock.unlock();
    if (!status.ok()) Fail(index, offset, status);
  }

  void Fail(size_t index, int64_t offset, const absl::Status& status) {
    const int64_t client = pass_.range.ClientAt(offset);
    std::vector<CancelSource> pointless;
    {
      const std::lock_guard lock(mutex_);
      results_[index].Fail(client, Annotate(status, "client ", client));
      Fold& fold = folds_[index];
      fold.members.Take();
      parked_ -= static_cast<int64_t>(
          std::erase_if(fold.parked, [&](const auto& entry) { return entry.first > offset; }));
      last_client_ = LastClientThatMatters(pass_, results_);
      for (const Lane& lane : lanes_) {
        if (pass_.range.ClientAt(lane.first_offset) > last_client_) pointless.push_back(lane.stop);
      }
    }
    for (const CancelSource& stop : pointless) stop.Cancel();
  }

  void Finish(std::unique_lock<std::mutex> lock) {
    lock.unlock();
    if (cancel_.cancelled()) return promise_.Set(cancel_.status());
    for (size_t index = 0; index < results_.size(); ++index) {
      Fold& fold = folds_[index];
      FinishSink(pass_.sinks[index], last_client_,
                 fold.state ? std::move(fold.state) : fold.tree.TakeRoot(), fold.members.Take(),
                 results_[index]);
    }
    promise_.Set(MakeResult());
  }

  absl::StatusOr<PassResult> MakeResult() {
    PassResult result{std::move(results_), max_lanes()};
    if (!pass_.sinks.empty() && !pass_.delegation.has_parent()) return result;
    result.report = {.numerics = NumericsClass(), .aggregated = aggregated_};
    if (!pass_.delegation.identifies_inputs) return result;

    // The pool compares the given references before the pass, and only where they have copies.
    const Value given = FindDataReferences(pass_).value_or(Value());
    for (const Value& of_client : given.elements()) {
      for (const Value& reference : of_client.elements()) inputs_.Remove(reference.computation());
    }
    MUSTER_ASSIGN_OR_RETURN(result.report.inputs,
                            IdentifyHere(*place_->caller, inputs_.ToValues(), cancel_));
    return result;
  }

  const std::shared_ptr<const Workplace> place_;
  const Pass pass_;
  const CancelToken cancel_;
  ClientSteps steps_;
  int64_t block_ = 1;
  int64_t run_length_ = 1;  // A whole number of blocks.
  Promise<PassResult> promise_;

  std::mutex mutex_;
  std::vector<SinkResult> results_;
  std::vector<Fold> folds_;
  std::list<Lane> lanes_;
  int64_t unclaimed_ = 0;
  int64_t parked_ = 0;
  int64_t last_client_ = SinkResult::kNoClient;
  size_t kept_bytes_ = 0;
  TrafficObserver::Size aggregated_;
  UsedInputs inputs_;
};

class LocalRunner final : public PassRunner {
 public:
  LocalRunner(std::shared_ptr<Executor> clients, FederatingOptions options)
      : clients_(std::move(clients)) {
    Workplace place{.caller = clients_->direct_caller(), .options = std::move(options)};
    place.blocks = place.caller == nullptr;
    if (place.blocks) place.caller = std::make_shared<WaitingCaller>(clients_);
    place.options.clients_per_thread = std::max<int64_t>(place.options.clients_per_thread, 1);
    place_ = std::make_shared<const Workplace>(std::move(place));
  }

  Pending<PassResult> Run(Pass pass, const CancelToken& cancel) override {
    return std::make_shared<LocalPass>(place_, std::move(pass), cancel)->Start();
  }

  Pending<Survey> Ask(Inquiry inquiry, const CancelToken& cancel) override {
    Promise<Survey> promise;
    Pending<Survey> pending = promise.pending();
    // On the blocking pool, so that a busy worker still answers at once.
    place_->options.scheduler->PostBlocking([place = place_, inquiry = std::move(inquiry), cancel,
                                             promise = std::move(promise)]() mutable {
      absl::StatusOr<Survey> survey = SurveyHere(*place, std::move(inquiry), cancel);
      if (cancel.cancelled()) return promise.Set(cancel.status());
      // The worker is well even if its resolver throws, so the error goes inside the answer.
      promise.Set(survey.ok() ? *std::move(survey) : Survey{.failure = survey.status()});
    });
    return pending;
  }

  void Close() override { clients_->Close(); }

 private:
  const std::shared_ptr<Executor> clients_;
  std::shared_ptr<const Workplace> place_;
};

}  // namespace

std::shared_ptr<PassRunner> MakeLocalRunner(std::shared_ptr<Executor> clients,
                                            FederatingOptions options) {
  return std::make_shared<LocalRunner>(std::move(clients), std::move(options));
}

}  // namespace muster::internal
