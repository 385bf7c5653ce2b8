#pragma once

#include <cstddef>

namespace muster::internal {

// Functions and loops inside one another, when a graph is loaded and when it runs.
inline constexpr int kMaxCallDepth = 100;

// Nodes in one graph or function, once its calls are inlined.
inline constexpr size_t kMaxGraphNodes = 2'000'000;

// Inputs or outputs of one node.
inline constexpr int kMaxNodeArity = 1 << 20;

}  // namespace muster::internal
