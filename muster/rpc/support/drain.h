// How a process that was told to stop finishes its work. It covers all the process's servers, and
// cannot be undone. All of it is safe on any thread.
#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "muster/base/cancellation.h"
#include "muster/base/pending.h"
#include "muster/values/value.h"

namespace muster::internal {

// From now on health checks say NOT_SERVING, and new computations are handed back.
void BeginDrain();

// Cancelled by BeginDrain.
const CancelToken& Draining();

// Hands back the computations that are running too.
void HandBackComputations();

// Whether no computation is running, and no answer waits to be written.
bool IsIdle();

int64_t RunningComputations();

// Runs, and meters, what a driver asked to compute. `start` is given a token that follows `cancel`
// and the deadline.
Pending<Value> RunComputation(const CancelToken& cancel, absl::Time deadline,
                              absl::FunctionRef<Pending<Value>(const CancelToken&)> start);

// The process is not idle while one of these exists.
class Busy {
 public:
  Busy();
  Busy(const Busy& /*other*/) : Busy() {}
  Busy& operator=(const Busy&) = default;
  ~Busy();
};

}  // namespace muster::internal
