#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "muster/values/tensor.h"

namespace muster::internal {

// What numpy.save wrote, for little-endian numbers and bools in row-major order. Errors are as
// those of ReadIdx.
absl::StatusOr<Tensor> ReadNpy(const std::string& path);

}  // namespace muster::internal
