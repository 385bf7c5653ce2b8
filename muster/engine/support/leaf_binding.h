// How a leaf computation's parameter and result name the tensors of its graph.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "muster/values/computation.h"

namespace muster::internal {

// A leaf whose result has no tensors runs nothing, as in TFF, unless its initializer has this name.
inline constexpr std::string_view kEffectsNode = "muster_effects";

// The tensors of a binding, depth first.
std::vector<std::string> BoundTensors(const Binding& binding);

}  // namespace muster::internal
