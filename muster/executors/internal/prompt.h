#pragma once

#include "muster/executors/executor.h"
#include "muster/executors/internal/calls.h"

namespace muster::internal {

// An executor that may be prompt: for plain values and calls of leaves, each of its verbs returns
// within microseconds, and runs no code of a user's. A network thread may then call it for those.
class MaybePrompt {
 public:
  virtual ~MaybePrompt() = default;

  // Null unless it is prompt. A layer above may give its trivial calls to this, and skip the
  // handles in between. It lives as long as the executor.
  virtual DirectCaller* leaf_caller() const = 0;
};

inline DirectCaller* FindLeafCaller(const Executor& executor) {
  const auto* const known = dynamic_cast<const MaybePrompt*>(&executor);
  return known != nullptr ? known->leaf_caller() : nullptr;
}

inline bool IsPrompt(const Executor& executor) { return FindLeafCaller(executor) != nullptr; }

}  // namespace muster::internal
