#pragma once

#include "muster/engine/support/run_context.h"

namespace muster::internal {

// A pass over a generator dataset that is dropped before its end still owes a call of its finalize
// function, which a destructor cannot make. The ops that drop passes call this to make those calls.
// A failure goes to the log.
void FinishDroppedGenerators(RunContext& run);

}  // namespace muster::internal
