#include "muster/cluster/master/partial_runs.h"

#include <algorithm>
#include <utility>

#include "absl/strings/numbers.h"
#include "muster/base/support/timer.h"
#include "muster/cluster/placement/placed_graph.h"

namespace muster::cluster::internal {
namespace {

constexpr size_t kMostRuns = 1024;
constexpr int kLeasesIdle = 10;

uint64_t NumberOf(const std::string& handle) {
  uint64_t number = 0;
  return absl::SimpleAtoi(handle, &number) ? number : 0;
}

// Where a name is among sorted ones, of which those that are `used` cannot come again.
absl::StatusOr<int> FindUnused(const std::vector<std::string>& names, const std::vector<bool>& used,
                               const std::string& name, std::string_view verb) {
  const auto found = std::ranges::lower_bound(names, ShortTensorName(name));
  if (found == names.end() || *found != ShortTensorName(name)) {
    return InvalidArgument(Quote(name), " cannot be ", verb,
                           ": it was not specified when the partial run was set up");
  }
  const auto index = static_cast<int>(found - names.begin());
  if (used[index]) return InvalidArgument(Quote(name), " has already been ", verb);
  return index;
}

}  // namespace

class PartialRuns::Run {
 public:
  struct Turn {
    std::vector<std::pair<int, Tensor>> feeds;
    std::vector<int> fetches;
    bool last = false;
  };

  Run(Host& host, std::shared_ptr<MasterStep> followed)
      : step(std::move(followed)),
        tally_(host.counts().partial_runs),
        fed_(step->program().cut().feeds.size()),
        fetched_(step->program().cut().fetches.size()) {}

  // Changes nothing if it fails.
  absl::StatusOr<Turn> Take(StepRequest& request) {
    const Program& program = step->program();
    Turn turn;
    std::vector<bool> fed = fed_;
    for (auto& [name, tensor] : request.feeds) {
      MUSTER_ASSIGN_OR_RETURN(const int feed, FindUnused(program.cut().feeds, fed, name, "fed"));
      MUSTER_RETURN_IF_ERROR(program.CheckFeed(feed, tensor));
      fed[feed] = true;
      turn.feeds.emplace_back(feed, std::move(tensor));
    }
    for (const std::string& name : request.fetches) {
      MUSTER_ASSIGN_OR_RETURN(const int fetch,
                              FindUnused(program.cut().fetches, fetched_, name, "fetched"));
      for (const int feed : program.layout().fetches[fetch].feeds) {
        if (fed[feed]) continue;
        return InvalidArgument(Quote(name), " can't be computed from the feeds so far: it needs ",
                               Quote(program.cut().feeds[feed]));
      }
      turn.fetches.push_back(fetch);
    }
    fed_ = std::move(fed);
    for (const int fetch : turn.fetches) fetched_[fetch] = true;
    turn.last = std::count(fed_.begin(), fed_.end(), false) == 0 &&
                std::count(fetched_.begin(), fetched_.end(), false) == 0;
    return turn;
  }

  const std::shared_ptr<MasterStep> step;
  int calls = 0;  // In progress.
  Timer idle;

 private:
  const Tally tally_;
  std::vector<bool> fed_;
  std::vector<bool> fetched_;
};

PartialRuns::PartialRuns(std::shared_ptr<Host> host) : host_(std::move(host)) {}
PartialRuns::~PartialRuns() = default;

GraphCut PartialRuns::Normalize(GraphCut cut) {
  for (std::vector<std::string>* names : {&cut.feeds, &cut.fetches}) {
    for (std::string& name : *names) name.resize(ShortTensorName(name).size());
    std::ranges::sort(*names);
    names->erase(std::unique(names->begin(), names->end()), names->end());
  }
  return cut;
}

std::string PartialRuns::Add(std::shared_ptr<MasterStep> step) {
  std::unique_lock lock(mutex_);
  const uint64_t number = ++last_number_;
  StartIdling(number, *(runs_[number] = std::make_unique<Run>(*host_, std::move(step))));
  const uint64_t oldest = runs_.size() > kMostRuns ? runs_.begin()->first : 0;
  lock.unlock();
  Drop(oldest);
  return Concat(number);
}

void PartialRuns::StartIdling(uint64_t number, Run& run) {
  run.idle = Timer(kLeasesIdle * host_->options().lease, [weak = weak_from_this(), number] {
    if (const auto runs = weak.lock()) runs->Drop(number);
  });
}

Pending<StepResult> PartialRuns::Continue(StepRequest request, const CancelToken& cancel) {
  const uint64_t number = NumberOf(request.partial_run);
  std::unique_lock lock(mutex_);
  const auto found = runs_.find(number);
  if (found == runs_.end()) {
    return InvalidArgument("the partial run ", Quote(request.partial_run),
                           " was never set up, or has ended, failed or been abandoned");
  }
  Run& run = *found->second;
  MUSTER_ASSIGN_OR_RETURN(Run::Turn turn, run.Take(request));
  const std::shared_ptr<MasterStep> step = run.step;
  ++run.calls;
  run.idle = {};
  if (turn.last) runs_.erase(found);
  lock.unlock();

  Promise<StepResult> promise;
  Pending<StepResult> result = promise.pending();
  Pending<StepResult> fetched = step->Fetch(std::move(turn.fetches), turn.last, cancel);
  step->Feed(std::move(turn.feeds));
  std::move(fetched).OnReady([self = shared_from_this(), number, promise = std::move(promise)](
                                 absl::StatusOr<StepResult> given) mutable {
    given.ok() ? self->Leave(number) : self->Drop(number);
    promise.Set(std::move(given));
  });
  return result;
}

void PartialRuns::Leave(uint64_t number) {
  const std::lock_guard lock(mutex_);
  const auto found = runs_.find(number);
  if (found != runs_.end() && --found->second->calls == 0) StartIdling(number, *found->second);
}

void PartialRuns::Abandon(const std::string& handle) { Drop(NumberOf(handle)); }

void PartialRuns::Drop(uint64_t number) {
  std::unique_lock lock(mutex_);
  const auto dropped = runs_.extract(number);
  lock.unlock();
  if (dropped) dropped.mapped()->step->Fail(absl::CancelledError("the partial run was abandoned"));
}

void PartialRuns::Clear() {
  std::unique_lock lock(mutex_);
  const auto dropped = std::exchange(runs_, {});
  lock.unlock();
}

}  // namespace muster::cluster::internal
