#pragma once

#include <span>

namespace muster::internal {

// Whether none is infinite or NaN.
bool AreFinite(std::span<const float> values);

}  // namespace muster::internal
