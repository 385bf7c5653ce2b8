#pragma once

#include <functional>

#include "absl/time/clock.h"

namespace muster::testing {

// Whether the condition comes to hold, with as much patience as a busy machine needs.
inline bool Eventually(const std::function<bool()>& condition) {
  const absl::Time deadline = absl::Now() + absl::Seconds(60);
  while (!condition()) {
    if (absl::Now() > deadline) return false;
    absl::SleepFor(absl::Milliseconds(2));
  }
  return true;
}

}  // namespace muster::testing
