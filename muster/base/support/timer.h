#pragma once

#include <memory>

#include "absl/functional/any_invocable.h"
#include "absl/time/time.h"

namespace muster::internal {

// Calls a function once, after a delay, on the process's one timer thread. The function must not
// block. Destroying the timer withdraws it, but does not wait for a call that has started.
class Timer {
 public:
  Timer() = default;
  Timer(absl::Duration delay, absl::AnyInvocable<void()> callback);

 private:
  std::shared_ptr<void> timer_;
};

}  // namespace muster::internal
