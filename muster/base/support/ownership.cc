#include "muster/base/support/ownership.h"

#include <utility>
#include <vector>

namespace muster::internal {

void ReleaseIteratively(std::shared_ptr<const void> owner) {
  thread_local std::vector<std::shared_ptr<const void>>* waiting = nullptr;
  if (!owner) return;
  if (waiting != nullptr) return waiting->push_back(std::move(owner));

  std::vector<std::shared_ptr<const void>> queue;
  waiting = &queue;
  owner.reset();
  while (!queue.empty()) {
    owner = std::move(queue.back());
    queue.pop_back();
    owner.reset();
  }
  waiting = nullptr;
}

}  // namespace muster::internal
