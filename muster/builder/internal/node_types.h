// A graph does not store the types of its inner tensors, and gradients need them. They can be found
// again by asking the builder's own function for the node.
#pragma once

#include <optional>
#include <span>

#include "muster/builder/internal/operation.h"

namespace muster::internal {

// The type of the node's outputs, if a function of the builder writes exactly this node from these
// inputs. A gradient rule may then count on its attributes, as it does on that function's.
std::optional<Type> FindResultType(const Node& node, std::span<const Wire> inputs);

}  // namespace muster::internal
