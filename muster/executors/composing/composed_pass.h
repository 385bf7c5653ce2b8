#pragma once

#include <memory>

#include "muster/executors/composing/pool_state.h"

namespace muster::internal {

// Divides the pass's clients among the pool's children, in ranges that shrink as the work runs out,
// so that there are few messages and yet the children finish together.
Pending<PassResult> RunComposedPass(std::shared_ptr<PoolState> pool, Pass pass,
                                    const CancelToken& cancel);

}  // namespace muster::internal
