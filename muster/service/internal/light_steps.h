// Tells which of a session's requests a prompt executor takes faster than a thread is woken.
#pragma once

#include <cstddef>

#include "muster/executors/remote/remote_session.h"

namespace muster::internal {

// A value's burden counts the requests and elements that it is made of, up to this. A leaf or a
// small tensor is light, and so are a few calls, tuples and selections of such values.
inline constexpr size_t kHeavy = 64;

// The burden of what `creation` makes from inputs whose burdens have this sum.
size_t BurdenOf(const Creation& creation, size_t of_inputs);

}  // namespace muster::internal
