#pragma once

namespace muster::internal {

// Inputs or outputs of one node.
inline constexpr int kMaxNodeArity = 1 << 20;

}  // namespace muster::internal
