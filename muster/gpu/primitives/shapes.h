#pragma once

#include <algorithm>
#include <optional>

#include "muster/types/shape.h"

namespace muster::gpu {

// The shape to which NumPy broadcasts both, if there is one.
inline std::optional<Shape> BroadcastShapes(Shape a, Shape b) {
  if (a.rank() < b.rank()) std::swap(a, b);
  for (int i = a.rank() - 1, j = b.rank() - 1; j >= 0; --i, --j) {
    if (a[i] == 1) a[i] = b[j];
    if (b[j] != 1 && b[j] != a[i]) return std::nullopt;
  }
  return a;
}

}  // namespace muster::gpu
