// Windows along one axis, for the ops whose attributes are not those of WindowOptions.
#pragma once

#include <cstdint>

#include "muster/kernels/nn/window.h"

namespace muster::internal {

// Fills in the axis's `output`, and its `padding` if that is to be SAME. Fails if no window fits.
absl::StatusOr<WindowAxis> PlaceWindows(WindowAxis axis, bool same, int64_t padding_after = 0);

// Whether the node's `padding`, which may be SAME or VALID, is the first.
absl::StatusOr<bool> ReadPadsToSame(NodeInfo& node);

}  // namespace muster::internal
