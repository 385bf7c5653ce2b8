#pragma once

#include <optional>

#include "absl/time/clock.h"

namespace muster::internal {

// Measures how long a pass has had no worker for its next range.
class StallClock {
 public:
  bool running() const { return since_.has_value(); }
  absl::Duration elapsed() const { return since_ ? earlier_ + (absl::Now() - *since_) : earlier_; }

  void Run() { since_ = since_.value_or(absl::Now()); }
  void Pause() {
    earlier_ = elapsed();
    since_.reset();
  }
  void Reset() { *this = {}; }

 private:
  absl::Duration earlier_;
  std::optional<absl::Time> since_;
};

}  // namespace muster::internal
