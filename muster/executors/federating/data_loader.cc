#include "muster/executors/federating/data_loader.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "muster/base/status.h"
#include "muster/executors/internal/computation_traits.h"

namespace muster::internal {
namespace {

// What one pass may have loaded or be loading before its clients' turn.
constexpr size_t kMostClientsAhead = 32;
constexpr size_t kMostBytesAhead = size_t{64} << 20;

// All passes together leave half of the blocking pool to others, however slow the resolver is.
constexpr int kMostThreadsAhead = Scheduler::kBlockingThreads / 2;
std::atomic<int> threads_ahead = 0;

bool IsGiven(const ClientStep& step) { return step.kind == ClientStep::Kind::kGiven; }

}  // namespace

std::shared_ptr<DataLoader> DataLoader::MakeIfNeeded(std::shared_ptr<const ClientRuntime> runtime,
                                                     const Pass& pass, CancelToken cancel) {
  const bool needed = std::ranges::any_of(pass.steps, [&](const ClientStep& step) {
    return IsGiven(step) &&
           std::ranges::any_of(step.members().first(pass.range.count), RefersToData);
  });
  return needed ? std::make_shared<DataLoader>(std::move(runtime), pass, std::move(cancel))
                : nullptr;
}

DataLoader::DataLoader(std::shared_ptr<const ClientRuntime> runtime, const Pass& pass,
                       CancelToken cancel)
    : runtime_(std::move(runtime)),
      pass_(pass),
      cancel_(std::move(cancel)),
      started_(pass.range.count) {}

std::optional<GivenMembers> DataLoader::Take(int64_t offset, absl::AnyInvocable<void()> on_ready) {
  const std::lock_guard lock(mutex_);
  if (!started_[offset]) Start(offset, /*ahead=*/false);
  LoadAhead();
  Load& load = loads_.at(offset);
  if (load.members) return std::move(loads_.extract(offset).mapped().members);
  load.on_ready = std::move(on_ready);
  return std::nullopt;
}

void DataLoader::LoadAhead() {
  // Nothing is loaded ahead until one client has shown how large the data is.
  if (largest_bytes_ == 0) return;
  const size_t most = std::min(kMostClientsAhead, kMostBytesAhead / largest_bytes_);
  for (; next_ahead_ < pass_.range.count && loads_.size() < most; ++next_ahead_) {
    if (threads_ahead >= kMostThreadsAhead || pass_.range.ClientAt(next_ahead_) > last_client_)
      return;
    if (!started_[next_ahead_]) Start(next_ahead_, /*ahead=*/true);
  }
}

void DataLoader::Start(int64_t offset, bool ahead) {
  GivenMembers members(pass_.steps.size(), Value());
  for (size_t i = 0; i < members.size(); ++i) {
    if (IsGiven(pass_.steps[i])) members[i] = pass_.steps[i].members()[offset];
  }
  const int64_t client = pass_.range.ClientAt(offset);
  const CancelSource stop(cancel_);
  if (client > last_client_) stop.Cancel();
  loads_.emplace(offset, Load{stop});
  runtime_->options.scheduler->PostBlocking([self = shared_from_this(), offset, client, ahead, stop,
                                             members = std::move(members)]() mutable {
    for (absl::StatusOr<Value>& member : members) {
      member = ResolveMember(*self->runtime_->caller, *member, client, stop.token());
    }
    if (ahead) --threads_ahead;
    self->Finish(offset, std::move(members));
  });
  if (ahead) ++threads_ahead;
  started_[offset] = true;
}

void DataLoader::Finish(int64_t offset, GivenMembers members) {
  size_t bytes = 1;
  for (const auto& member : members) bytes += member.ok() ? member->MemorySize() : 0;
  std::unique_lock lock(mutex_);
  largest_bytes_ = std::max(largest_bytes_, bytes);
  Load& load = loads_.at(offset);
  load.members = std::move(members);
  absl::AnyInvocable<void()> on_ready = std::exchange(load.on_ready, nullptr);
  lock.unlock();
  if (on_ready) on_ready();
}

void DataLoader::StopAbove(int64_t client) {
  std::vector<CancelSource> to_stop;
  {
    const std::lock_guard lock(mutex_);
    last_client_ = std::min(last_client_, client);
    for (const auto& [offset, load] : loads_) {
      if (pass_.range.ClientAt(offset) > client) to_stop.push_back(load.stop);
    }
  }
  for (const CancelSource& stop : to_stop) stop.Cancel();
}

}  // namespace muster::internal
