#include "muster/executors/federating/local_pass.h"

#include <algorithm>
#include <chrono>
#include <list>
#include <mutex>
#include <utility>

#include "muster/base/status.h"
#include "muster/base/support/coroutine.h"
#include "muster/base/support/counters.h"
#include "muster/base/support/timeline.h"
#include "muster/engine/support/accelerator.h"
#include "muster/engine/support/offload.h"
#include "muster/executors/call_origin.h"
#include "muster/executors/eager/local_inputs.h"
#include "muster/executors/federating/data_loader.h"
#include "muster/executors/federating/step_runner.h"
#include "muster/executors/internal/computation_traits.h"
#include "muster/executors/passes/gathered_members.h"
#include "muster/executors/passes/merge_tree.h"
#include "muster/executors/passes/ordered_fold.h"
#include "muster/executors/passes/query_codec.h"
#include "muster/kernels/numerics.h"

namespace muster::internal {
namespace {

// After this long a task goes to the back of the scheduler's queue, so that a long pass does not
// keep other calls from the threads.
constexpr std::chrono::milliseconds kTimeSlice(10);

// Whether a resolver may be called in the middle of a client's work, where the loader cannot do it
// beforehand: a function, or a value that all clients get, has a reference in it.
bool ResolvesWhileRunning(const Pass& pass) {
  const auto refers = [](const std::vector<Value>& operands) {
    return std::ranges::any_of(operands, RefersToData);
  };
  return std::ranges::any_of(pass.sinks, refers, &Sink::operands) ||
         std::ranges::any_of(pass.steps, [&](const ClientStep& step) {
           return step.kind != ClientStep::Kind::kGiven && refers(step.operands);
         });
}

// One pass, run by at most one task for each thread. A task claims the next batch of consecutive
// clients, runs their steps, hands their members to the sinks, and claims again.
//
// No task ever waits. A member that an ordered fold cannot take yet is buffered, and a task that
// finds the buffer full ends. Tasks are added again as the buffer drains. A task whose next
// client's data is not loaded yet gives up its thread, and the loader posts it again. The last task
// to end finishes the pass.
//
// With a device there is one task, on the device's thread, and each batch is a group in lockstep.
class LocalPass : public std::enable_shared_from_this<LocalPass> {
 public:
  LocalPass(std::shared_ptr<const ClientRuntime> runtime, Pass pass, CancelToken cancel)
      : runtime_(std::move(runtime)),
        pass_(std::move(pass)),
        cancel_(std::move(cancel)),
        steps_(pass_, *runtime_->caller, *runtime_->cache),
        loader_(DataLoader::MakeIfNeeded(runtime_, pass_, cancel_)),
        may_block_(runtime_->calls_block || ResolvesWhileRunning(pass_)),
        results_(pass_.sinks.size()) {
    for (const Sink& sink : pass_.sinks) {
      Fold& fold = folds_.emplace_back(pass_.range);
      if (sink.kind == Sink::Kind::kOrdered) fold.ordered.SetState(sink.zero());
      if (sink.kind == Sink::Kind::kTree) block_size_ = BlockSize(pass_.range.total);
    }
    // A block is folded on one thread, so a batch is a whole number of them.
    const int64_t wanted = std::min(runtime_->options.clients_per_thread, pass_.range.count + 1);
    batch_size_ = CountBlocks(wanted, block_size_) * block_size_;
  }

  Pending<PassResult> Start() {
    Pending<PassResult> pending = promise_.pending();
    std::unique_lock lock(mutex_);
    AddTasks();
    if (tasks_.empty()) Finish(std::move(lock));
    return pending;
  }

 private:
  // What a sink has so far. Its kind decides which of these it uses.
  struct Fold {
    explicit Fold(const ClientRange& range) : tree(range), members(range.count) {}

    MergeTree tree;
    OrderedFold ordered;
    GatheredMembers members;
  };

  // Other threads use only `stop` and `first_offset`, under the lock.
  struct Task {
    CancelSource stop;
    int64_t first_offset = 0;  // Of its current batch.
    int64_t next_offset = 0;
    int64_t end_offset = 0;
    StepRunner::Members members;
    std::vector<absl::StatusOr<Value>> block_states;  // For each kTree sink, its current block's.
    TrafficObserver::Size aggregated;
    UsedInputs inputs;
  };
  using TaskIterator = std::list<Task>::iterator;

  int64_t max_tasks() const { return runtime_->threads(); }

  // Two buffered members for each thread keep the threads busy behind a slow client. Without a
  // bound, all the other clients' members could pile up behind it.
  bool CanClaim() const {
    int64_t buffered = 0;
    for (const Fold& fold : folds_) buffered += fold.ordered.buffered();
    return next_offset_ < pass_.range.count && pass_.range.ClientAt(next_offset_) <= last_client_ &&
           buffered < 2 * max_tasks() && !cancel_.cancelled();
  }

  void AddTasks() {
    const int64_t batches = CountBlocks(pass_.range.count - next_offset_, batch_size_);
    const int64_t wanted = std::min(batches, max_tasks() - std::ssize(tasks_));
    for (int64_t added = 0; added < wanted && CanClaim(); ++added) {
      Post(tasks_.insert(tasks_.end(), Task{CancelSource(cancel_)}));
    }
  }

  void Post(TaskIterator task) {
    auto run = [self = shared_from_this(), task] { self->RunTask(task); };
    if (runtime_->device) {
      runtime_->device->thread().Post(std::move(run));
    } else if (may_block_) {
      runtime_->options.scheduler->PostBlocking(std::move(run));
    } else {
      runtime_->options.scheduler->Post(std::move(run));
    }
  }

  void RunTask(TaskIterator task) {
    const auto slice_ends = std::chrono::steady_clock::now() + kTimeSlice;
    while (task->next_offset < task->end_offset || ClaimOrEnd(task)) {
      if (!RunBatch(task)) return;
      task->next_offset = task->end_offset;
      if (std::chrono::steady_clock::now() > slice_ends) return Post(task);
    }
  }

  // Tells whether the task has a new batch. If not, the task no longer exists.
  bool ClaimOrEnd(TaskIterator task) {
    std::unique_lock lock(mutex_);
    if (CanClaim()) {
      task->first_offset = task->next_offset = next_offset_;
      task->end_offset = next_offset_ = std::min(pass_.range.count, next_offset_ + batch_size_);
      AddTasks();
      return true;
    }
    aggregated_ += task->aggregated;
    inputs_.Merge(std::move(task->inputs));
    tasks_.erase(task);
    if (tasks_.empty()) Finish(std::move(lock));
    return false;
  }

  // False if the task waits for the loader. It may then be running on another thread already.
  bool RunBatch(TaskIterator task) try {
    const UsedInputs::Scope recording(pass_.delegation.identifies_inputs ? &task->inputs : nullptr);
    task->block_states.resize(pass_.sinks.size(), Value());
    if (runtime_->device) {
      RunGroup(*task);
      return true;
    }
    for (; task->next_offset < task->end_offset && !task->stop.token().cancelled();
         ++task->next_offset) {
      const int64_t offset = task->next_offset;
      std::optional<GivenMembers> given;
      if (loader_) {
        given = loader_->Take(offset, [self = shared_from_this(), task] { self->Post(task); });
        if (!given) return false;
      }
      const ClientSpan span(pass_.timeline.get(), pass_.range.ClientAt(offset));
      counters.clients_run.Add();
      steps_.Run(offset, std::move(given), task->members, task->stop.token());
      for (size_t sink = 0; sink < pass_.sinks.size(); ++sink) {
        Deliver(*task, task->members, sink, offset);
      }
    }
    return true;
  } catch (...) {
    FailAll(task->first_offset, StatusFromCurrentException());
    return true;
  }

  // Only the first client's work shows how many fit on the device, so the task claims them here.
  void RunGroup(Task& task) {
    const int64_t first = task.first_offset;
    const int64_t waiting = std::min(pass_.range.count - first, Lockstep::kLargestGroup);
    // The clients interleave, so each would restore another's origin, and a span would hold them
    // all.
    const ScopedCallOrigin origin({});
    const ClientSpan span(pass_.timeline.get(), pass_.range.ClientAt(first));
    // The inputs that are read are noted only on this thread.
    Lockstep lockstep(*runtime_->device, /*parallel_reads=*/!pass_.delegation.identifies_inputs);
    std::vector<StepRunner::Members> members(waiting);
    absl::Status failure;
    const absl::StatusOr<int64_t> count = lockstep.RunClients(waiting, [&](int64_t i) {
      failure.Update(RunInGroup(first + i, members[i], task.stop.token()));
    });
    failure.Update(count.status());
    if (!failure.ok()) return FailAll(first, failure);

    // The calls that fold are only recorded, so the device runs each level of the tree at once.
    for (int64_t i = 0; i < *count; ++i) {
      for (size_t sink = 0; sink < pass_.sinks.size(); ++sink) {
        Deliver(task, members[i], sink, first + i);
      }
    }
    lockstep.Flush();
    counters.clients_run.Add(*count);
    const std::lock_guard lock(mutex_);
    next_offset_ = first + *count;
    device_use_.device_steps += lockstep.device_steps();
    device_use_.cpu_steps += lockstep.cpu_steps();
  }

  // The device's thread has nothing else to do, so it may wait for the loader.
  absl::Status RunInGroup(int64_t offset, StepRunner::Members& members,
                          const CancelToken& cancel) try {
    std::optional<GivenMembers> given;
    while (loader_ && !given) {
      const auto loaded = std::make_shared<Wakeup>();
      given = loader_->Take(offset, [loaded] { loaded->Wake(); });
      if (!given) loaded->Sleep();
    }
    steps_.Run(offset, std::move(given), members, cancel);
    return absl::OkStatus();
  } catch (...) {
    return StatusFromCurrentException();
  }

  // Only the calls that fold can take a member that is on a device.
  absl::StatusOr<Value> TakeMember(StepRunner::Members& members, const Sink& sink) const {
    absl::StatusOr<Value> member = members.Take(sink.step);
    if (!runtime_->device || !member.ok()) return member;
    if (!sink.folds() || runtime_->options.observer || pass_.delegation.measures_traffic) {
      MUSTER_RETURN_IF_ERROR(BringToHost(*member));
    }
    return member;
  }

  void Deliver(Task& task, StepRunner::Members& members, size_t index, int64_t offset) {
    const Sink& sink = pass_.sinks[index];
    absl::StatusOr<Value> member = TakeMember(members, sink);
    if (!member.ok()) {
      task.block_states[index] = member.status();  // The rest of its block need not be folded.
      return Fail(index, offset, member.status());
    }
    if (sink.folds() || sink.kind == Sink::Kind::kForward) {
      if (const auto& observer = runtime_->options.observer) {
        observer->OnAggregate(*member, pass_.range.ClientAt(offset));
      }
      if (pass_.delegation.measures_traffic) task.aggregated += TrafficObserver::Size::Of(*member);
    }
    if (sink.kind == Sink::Kind::kTree) {
      AddToBlock(task, index, offset, *std::move(member));
    } else if (sink.kind == Sink::Kind::kOrdered) {
      FoldInOrder(index, offset, *std::move(member));
    } else {
      Collect(index, offset, *std::move(member));
    }
  }

  // The state is moved into the call, which may then update it in place.
  absl::StatusOr<Value> Accumulate(size_t index, int64_t offset, Value state, Value member,
                                   const CancelToken& cancel) {
    const Sink& sink = pass_.sinks[index];
    const int64_t client = pass_.range.ClientAt(offset);
    const ScopedCallOrigin origin({CallRole::kAccumulate, client});
    absl::StatusOr<Value> next =
        runtime_->caller->Call(sink.accumulate(), TupleOf(std::move(state), std::move(member)),
                               sink.key.ForClient(client), cancel);
    if (!next.ok()) Fail(index, offset, next.status());
    return next;
  }

  void AddToBlock(Task& task, size_t index, int64_t offset, Value member) {
    absl::StatusOr<Value>& state = task.block_states[index];
    if (offset % block_size_ == 0) state = pass_.sinks[index].zero();
    if (!state.ok()) return;
    state = Accumulate(index, offset, *std::move(state), std::move(member), task.stop.token());
    const bool block_ends = (offset + 1) % block_size_ == 0 || offset + 1 == pass_.range.count;
    if (block_ends && state.ok()) MergeBlock(task, index, offset, *std::move(state));
  }

  // Of two sibling subtrees, whoever finishes the later one merges them, and so on up the tree.
  void MergeBlock(Task& task, size_t index, int64_t offset, Value partial) {
    const Sink& sink = pass_.sinks[index];
    const ScopedCallOrigin origin({CallRole::kMerge});
    Subtree subtree{0, (pass_.range.first + offset) / block_size_};
    while (true) {
      std::unique_lock lock(mutex_);
      if (results_[index].failed()) return;
      std::optional<MergeTree::Merge> merge = folds_[index].tree.Add(subtree, std::move(partial));
      lock.unlock();
      if (!merge) return;
      subtree = merge->parent;
      absl::StatusOr<Value> merged = runtime_->caller->Call(
          sink.merge(), TupleOf(std::move(merge->left), std::move(merge->right)),
          subtree.KeyFrom(sink.key), task.stop.token());
      if (!merged.ok()) return Fail(index, offset, merged.status());
      partial = *std::move(merged);
    }
  }

  // Whoever brings the next member in order folds it, and then those that are buffered behind it.
  void FoldInOrder(size_t index, int64_t offset, Value member) {
    OrderedFold& fold = folds_[index].ordered;
    std::unique_lock lock(mutex_);
    if (pass_.range.ClientAt(offset) > results_[index].failed_client) return;
    fold.Add(offset, std::move(member));
    while (std::optional<OrderedFold::Next> next = fold.TakeNext()) {
      AddTasks();  // The buffer has room again.
      lock.unlock();
      absl::StatusOr<Value> state =
          Accumulate(index, next->offset, std::move(next->state), std::move(next->member), cancel_);
      if (!state.ok()) return;
      lock.lock();
      fold.SetState(*std::move(state));
    }
  }

  void Collect(size_t index, int64_t offset, Value member) {
    const bool may_give_up = pass_.sinks[index].kind == Sink::Kind::kKeep;
    const size_t bytes = may_give_up ? member.MemorySize() : 0;
    std::unique_lock lock(mutex_);
    if (results_[index].failed()) return;
    kept_bytes_ += bytes;
    const absl::Status status = may_give_up && kept_bytes_ > pass_.kept_bytes
                                    ? absl::ResourceExhaustedError("too much to keep")
                                    : folds_[index].members.Put(offset, std::move(member));
    lock.unlock();
    if (!status.ok()) Fail(index, offset, status);
  }

  // The lowest client's failure is the one to report, whatever the timing. So the clients below
  // this one go on, and only those above it are stopped.
  void Fail(size_t index, int64_t offset, const absl::Status& status) {
    const int64_t client = pass_.range.ClientAt(offset);
    std::vector<CancelSource> to_stop;
    int64_t last_client = 0;
    {
      const std::lock_guard lock(mutex_);
      results_[index].Fail(client, Annotate(status, "client ", client));
      folds_[index].members.Take();
      folds_[index].ordered.DropAbove(client, pass_.range);
      last_client = last_client_ = LastClientThatMatters(pass_, results_);
      for (const Task& task : tasks_) {
        if (pass_.range.ClientAt(task.first_offset) > last_client_) to_stop.push_back(task.stop);
      }
    }
    // Cancelling runs callbacks, so it is done outside the lock.
    for (const CancelSource& stop : to_stop) stop.Cancel();
    if (loader_) loader_->StopAbove(last_client);
  }

  void FailAll(int64_t offset, const absl::Status& status) {
    for (size_t sink = 0; sink < pass_.sinks.size(); ++sink) Fail(sink, offset, status);
  }

  // No task is left, so nothing else touches the state.
  void Finish(std::unique_lock<std::mutex> lock) {
    lock.unlock();
    if (cancel_.cancelled()) return promise_.Set(cancel_.status());
    for (size_t index = 0; index < results_.size(); ++index) {
      const Sink& sink = pass_.sinks[index];
      Fold& fold = folds_[index];
      FinishSink(sink, last_client_,
                 sink.kind == Sink::Kind::kTree ? fold.tree.TakeRoot() : fold.ordered.TakeState(),
                 fold.members.Take(), results_[index]);
      if (!runtime_->device || results_[index].failed()) continue;
      const absl::Status fetched = BringToHost(*results_[index].value);
      if (!fetched.ok()) results_[index].Fail(pass_.range.ClientAt(0), fetched);
    }
    promise_.Set(MakeResult());
  }

  absl::StatusOr<PassResult> MakeResult() {
    PassResult result{std::move(results_), max_tasks()};
    result.report.device_use = device_use_;
    const bool is_probe = pass_.sinks.empty();
    if (!is_probe && !pass_.delegation.has_parent()) return result;
    result.report.numerics = NumericsClass(runtime_->device.get());
    result.report.aggregated = aggregated_;
    if (!pass_.delegation.identifies_inputs) return result;

    // The pool has compared the references among the given members before the pass, if several
    // workers hold them. Identifying them here would read all their data a second time.
    const Value given = FindDataReferences(pass_).value_or(Value());
    for (const Value& of_client : given.elements()) {
      for (const Value& reference : of_client.elements()) inputs_.Remove(reference.computation());
    }
    MUSTER_ASSIGN_OR_RETURN(result.report.inputs, runtime_->Identify(inputs_.ToValues(), cancel_));
    return result;
  }

  const std::shared_ptr<const ClientRuntime> runtime_;
  const Pass pass_;
  const CancelToken cancel_;
  StepRunner steps_;
  const std::shared_ptr<DataLoader> loader_;  // May be null.
  const bool may_block_;
  int64_t block_size_ = 1;
  int64_t batch_size_ = 1;
  Promise<PassResult> promise_;

  std::mutex mutex_;  // Guards all that follows.
  std::vector<SinkResult> results_;
  std::vector<Fold> folds_;
  std::list<Task> tasks_;
  int64_t next_offset_ = 0;                      // Of the first client that no task has claimed.
  int64_t last_client_ = SinkResult::kNoClient;  // See LastClientThatMatters.
  size_t kept_bytes_ = 0;
  TrafficObserver::Size aggregated_;  // This and the next are summed from the tasks that ended.
  UsedInputs inputs_;
  DeviceUse device_use_{runtime_->device ? runtime_->device->settings().name : "cpu"};
};

}  // namespace

absl::StatusOr<InputVersions> ClientRuntime::Identify(std::vector<Value> inputs,
                                                      const CancelToken& cancel) const {
  if (inputs.empty()) return InputVersions();
  MUSTER_ASSIGN_OR_RETURN(
      const Value versions,
      caller->Call(IntrinsicValue(kIdentifyUri),
                   Value::AtAllClients(Value::Tuple(std::move(inputs))), {}, cancel));
  return DecodeVersions(versions);
}

Pending<PassResult> RunLocalPass(std::shared_ptr<const ClientRuntime> runtime, Pass pass,
                                 const CancelToken& cancel) {
  return std::make_shared<LocalPass>(std::move(runtime), std::move(pass), cancel)->Start();
}

}  // namespace muster::internal
