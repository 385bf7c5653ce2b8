#pragma once

#include "muster/types/type.h"
#include "muster/values/graph.h"

namespace muster::internal {

// The attributes `output_types` and `output_shapes` of a dataset of such elements.
Attrs ElementAttrs(const Type& element);

}  // namespace muster::internal
