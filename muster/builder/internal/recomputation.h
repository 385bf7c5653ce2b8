// Each use of a builder function makes a new operation. So in Gradient(Square(x * 2), x * 2), the
// first argument does not depend on the second, and the gradient would be zero in silence.
#pragma once

#include <span>

#include "muster/builder/internal/operation.h"

namespace muster::internal {

// Fails if `y` depends on the value of one of the `sources` by another way than that source, so
// that a gradient would miss it: through an equal expression in its place, or through another read
// of its variable. What is under a StopGradient does not count.
absl::Status RefuseRecomputedSources(const Wire& y, std::span<const Wire> sources);

}  // namespace muster::internal
