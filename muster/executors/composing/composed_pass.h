#pragma once

#include <memory>

#include "muster/executors/composing/roster.h"

namespace muster::internal {

// Deals the pass's clients to the roster's children, in ranges that shrink as the work runs out, so
// that there are few messages and yet the children finish together.
Pending<PassResult> RunComposedPass(std::shared_ptr<Roster> roster, Pass pass,
                                    const CancelToken& cancel);

}  // namespace muster::internal
