// Lets a test see which kernels really run.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "muster/engine/op_table.h"

namespace muster::testing {

// Both are given the op's name, on whichever thread loads or runs its node. Either may be empty.
struct OpWatcher {
  std::function<void(const std::string& op)> on_load;     // Before the op's factory is called.
  std::function<void(const std::string& op)> on_success;  // After its kernel has returned OK.
};

// A copy of the ops that computes the same, with the same rewrites, and reports to the watcher.
std::shared_ptr<const OpTable> Watched(const OpTable& ops, OpWatcher watcher);

}  // namespace muster::testing
