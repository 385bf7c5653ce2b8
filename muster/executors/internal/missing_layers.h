// The errors of a stack that lacks a layer.
#pragma once

#include <string_view>

#include "absl/status/status.h"

namespace muster::internal {

// A federated intrinsic has reached the eager executor. A payload marks the error, so that a pool
// can tell, even from another process, that it must supply the layer itself.
absl::Status LacksFederatingExecutor(std::string_view uri);
bool IsLackOfFederatingExecutor(const absl::Status& status);

// A lambda, a block or the like was called on an executor that cannot evaluate it.
absl::Status LacksLambdaExecutor(std::string_view above);

}  // namespace muster::internal
