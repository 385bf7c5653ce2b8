#include "muster/cluster/master/master_step.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"

namespace muster::cluster::internal {
namespace {

// An inlined call leaves several nodes with its name, of which the last stands for it.
std::vector<NodeTrace> OncePerNode(std::vector<NodeTrace> trace) {
  std::ranges::stable_sort(trace, std::greater(), &NodeTrace::start);
  absl::flat_hash_set<std::string> seen;
  std::vector<NodeTrace> kept;
  for (NodeTrace& node : trace) {
    if (seen.insert(node.node).second) kept.push_back(std::move(node));
  }
  std::ranges::reverse(kept);
  return kept;
}

}  // namespace

MasterStep::MasterStep(std::shared_ptr<Task> task, std::shared_ptr<const Program> program,
                       const StepId& id, std::function<void()> on_over)
    : task_(std::move(task)),
      tally_(task_->host().counts().steps),
      program_(std::move(program)),
      id_(id),
      on_over_(std::move(on_over)),
      busy_members_(program_->layout().members.size()),
      missing_fetches_(program_->layout().fetches.size()),
      fetched_(missing_fetches_) {}

void MasterStep::Feed(std::vector<std::pair<int, Tensor>> feeds) {
  const auto keep = shared_from_this();
  Wires wires;
  for (auto& [feed, tensor] : feeds) wires.emplace_back(kFirstFeedWire + feed, std::move(tensor));
  std::unique_lock lock(mutex_);
  if (!failure_.ok()) return;
  if (!std::exchange(started_, true)) wires.emplace_back(kStartWire, Tensor::Scalar(true));
  StoreFetches(wires).IgnoreError();  // Feeds have been checked.
  Settle(std::move(lock));

  Wires local;
  Outgoing outgoing;
  for (const auto& [wire, tensor] : wires) {
    for (const int64_t member : program_->layout().readers[wire]) {
      (member == kMaster ? local : outgoing[member].wires).emplace_back(wire, tensor);
    }
  }
  wires.clear();
  task_->Deliver(id_, std::move(local), std::move(outgoing));
}

Pending<StepResult> MasterStep::Fetch(std::vector<int> fetches, bool to_end,
                                      const CancelToken& cancel) {
  Waiter waiter{std::move(fetches), to_end};
  Pending<StepResult> result = waiter.promise.pending();
  waiter.on_cancel = cancel.OnCancel([weak = weak_from_this(), cancel] {
    if (const auto step = weak.lock()) step->Fail(cancel.status());
  });
  std::unique_lock lock(mutex_);
  MUSTER_RETURN_IF_ERROR(failure_);
  waiters_.push_back(std::move(waiter));
  Settle(std::move(lock));
  return result;
}

absl::Status MasterStep::StoreFetches(const Wires& wires) {
  for (const auto& [wire, tensor] : wires) {
    const std::vector<int>* const fetches = program_->FetchesOn(wire);
    if (fetches == nullptr || fetched_[fetches->front()]) continue;
    if (!tensor.valid() || tensor.dtype() == DType::kResource) {
      return InvalidArgument("the fetch ", Quote(program_->cut().fetches[fetches->front()]),
                             tensor.valid() ? " is a resource, which cannot leave its device"
                                            : " lies on a branch that was not taken");
    }
    for (const int fetch : *fetches) fetched_[fetch] = tensor;
    missing_fetches_ -= fetches->size();
  }
  return absl::OkStatus();
}

void MasterStep::AddTrace(int member, const std::vector<Data::Timing>& timings) {
  const auto segments = program_->layout().traced.find(member);
  if (segments == program_->layout().traced.end()) return;
  for (const Data::Timing& timing : timings) {
    if (timing.segment >= segments->second.size()) continue;
    const Layout::Traced& segment = segments->second[timing.segment];
    for (const std::string& node : segment.nodes) {
      trace_.push_back({node, segment.device, absl::FromUnixNanos(timing.start_nanos),
                        absl::Nanoseconds(timing.nanos)});
    }
  }
}

void MasterStep::Take(int from, const Data& data) {
  if (!data.failure.ok()) return Fail(data.failure);
  std::unique_lock lock(mutex_);
  if (over_) return;
  if (const absl::Status stored = StoreFetches(data.wires); !stored.ok()) {
    lock.unlock();
    return Fail(stored);
  }
  if (data.done && busy_members_ > 0) --busy_members_;
  AddTrace(from, data.timings);
  Settle(std::move(lock));
}

// Answers the waiters that can be answered.
void MasterStep::Settle(std::unique_lock<std::mutex> lock) {
  const bool complete = IsComplete();
  std::list<Waiter> answered;
  for (auto next = waiters_.begin(); next != waiters_.end();) {
    const auto waiter = next++;
    if (!complete && (waiter->to_end || !std::ranges::all_of(waiter->fetches, [&](int fetch) {
                        return fetched_[fetch].has_value();
                      }))) {
      continue;
    }
    for (const int fetch : waiter->fetches) waiter->result.tensors.push_back(*fetched_[fetch]);
    for (const int fetch : waiter->fetches) fetched_[fetch] = Tensor();
    if (waiter->to_end && !trace_.empty()) waiter->result.trace = OncePerNode(std::move(trace_));
    answered.splice(answered.end(), waiters_, waiter);
  }
  const bool ends = complete && !std::exchange(over_, true);
  lock.unlock();
  if (ends) on_over_();
  for (Waiter& waiter : answered) {
    waiter.on_cancel =
        {};  // The answer ends the call, which must not stop the rest of a partial run.
    waiter.promise.Set(std::move(waiter.result));
  }
}

void MasterStep::Fail(const absl::Status& failure) {
  std::unique_lock lock(mutex_);
  if (std::exchange(over_, true)) return;
  failure_ = failure;
  const auto fetched = std::exchange(fetched_, {});
  std::list<Waiter> waiters = std::exchange(waiters_, {});
  lock.unlock();
  // First, so that the driver's next step finds this one stopped.
  for (const int member : program_->layout().members) {
    task_->mesh().Send(member, {AbortStep{id_.step}}).IgnoreError();
  }
  on_over_();
  for (Waiter& waiter : waiters) waiter.promise.Set(failure);
}

}  // namespace muster::cluster::internal
