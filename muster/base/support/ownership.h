#pragma once

#include <atomic>
#include <memory>

namespace muster::internal {

// Whether `pointer` is the last owner, so that its target may be changed or taken apart. Whatever
// earlier owners did on other threads happens before a true answer.
template <typename T>
bool IsSoleOwner(const std::shared_ptr<T>& pointer) {
  if (pointer.use_count() != 1) return false;
#ifdef __SANITIZE_THREAD__
  std::shared_ptr<T>(pointer).reset();  // ThreadSanitizer follows the count, but not a fence.
#else
  std::atomic_thread_fence(std::memory_order_acquire);
#endif
  return true;
}

// Drops `owner` without nesting: if that destroys an object whose destructor calls this in turn,
// the inner release waits for the outer one to return. So a chain of any length is freed in a loop.
void ReleaseIteratively(std::shared_ptr<const void> owner);

}  // namespace muster::internal
