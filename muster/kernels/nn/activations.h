#pragma once

#include <functional>
#include <string_view>

#include "absl/status/status.h"
#include "muster/values/tensor.h"

namespace muster::internal {

// Writes a function of each element of `x` to `y`, which may be `x`. Both have one compute type.
using Activation = std::function<absl::Status(const Tensor& x, Tensor& y)>;

// By the name of its op; null if there is none. `alpha` is the slope of LeakyRelu.
Activation FindActivation(std::string_view op, float alpha);

}  // namespace muster::internal
