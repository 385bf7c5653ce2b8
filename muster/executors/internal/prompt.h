#pragma once

#include "muster/executors/executor.h"

namespace muster::internal {

// An executor that may be prompt: for plain values and calls of leaves, each of its verbs returns
// within microseconds, and runs no code of a user's. A network thread may then call it for those.
class MaybePrompt {
 public:
  virtual ~MaybePrompt() = default;
  virtual bool prompt() const = 0;
};

inline bool IsPrompt(const Executor& executor) {
  const auto* const known = dynamic_cast<const MaybePrompt*>(&executor);
  return known != nullptr && known->prompt();
}

}  // namespace muster::internal
