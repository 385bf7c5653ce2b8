#include "muster/executors/composing/pool_state.h"

#include <bit>
#include <map>
#include <utility>

#include "muster/executors/composing/worker_runner.h"

namespace muster::internal {

PoolState::PoolState(Children children, PoolSettings settings)
    : settings_(std::move(settings)),
      id_(std::bit_cast<int64_t>(RandomKey::Fresh().low | 1)),
      children_(std::move(children)) {}

Children PoolState::Refresh() {
  if (!settings_.refresh) return children_;
  const std::vector<Worker> workers = settings_.refresh();
  std::map<std::string_view, std::shared_ptr<Child>> known;
  const std::lock_guard lock(mutex_);
  for (const auto& child : children_) known.emplace(child->name(), child);
  children_.clear();
  for (const Worker& worker : workers) {
    if (!worker.executor) continue;
    const auto found = known.find(worker.name);
    children_.push_back(
        found != known.end()
            ? found->second
            : std::make_shared<Child>(worker.name,
                                      MakeWorkerRunner(worker.executor, settings_.scheduler)));
  }
  return children_;
}

std::string PoolState::numerics() const {
  const std::lock_guard lock(mutex_);
  return numerics_;
}

bool PoolState::SetNumericsOnce(const std::string& numerics) {
  const std::lock_guard lock(mutex_);
  if (!numerics_.empty()) return false;
  numerics_ = numerics;
  return true;
}

void PoolState::ForgetNumerics() {
  const std::lock_guard lock(mutex_);
  numerics_.clear();
}

}  // namespace muster::internal
