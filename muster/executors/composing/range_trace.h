// Brings what a worker did in a pass back to a driver that keeps a timeline.
#pragma once

#include <memory>
#include <string_view>

#include "muster/base/support/timeline.h"
#include "muster/executors/support/passes/pass.h"

namespace muster::internal {

// The parent's end, for one range. It does nothing unless the pass or the process has a timeline.
class RangeTrace {
 public:
  // Gives the slice a timeline of its own.
  RangeTrace(const Pass& pass, Pass& slice);

  // Adds the range, and all that was recorded for it, under the worker's name.
  void End(std::string_view worker, const absl::Status& outcome) const;

 private:
  std::shared_ptr<Timeline> of_pass_;
  std::shared_ptr<Timeline> of_range_;
  int64_t first_client_;
  int64_t clients_;
};

}  // namespace muster::internal
