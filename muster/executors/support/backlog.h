// Bounds the work that one driver has described, and that has yet to run. A limit on its handles is
// not enough: one handle keeps alive the whole chain of calls that leads to it, and one call may
// expand to many steps.
#pragma once

#include <cstdint>
#include <memory>

#include "muster/executors/executor.h"

namespace muster::internal {

// A member of each step that is kept until it runs. If the step is made during a Create call on an
// executor from BoundBacklog, it counts against that executor's bound for as long as it lives.
class BacklogEntry {
 public:
  BacklogEntry();

 private:
  std::shared_ptr<const void> backlog_;
};

// Forwards to `child`, which other drivers may share. While it has `max_steps` or more, a call, a
// tuple or a selection is a value that fails with `refusal`.
std::shared_ptr<Executor> BoundBacklog(std::shared_ptr<Executor> child, int64_t max_steps,
                                       absl::Status refusal);

}  // namespace muster::internal
