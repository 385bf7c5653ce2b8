// Converting the numbers that a Python caller gives to the dtype that a computation wants.
#pragma once

#include "absl/status/statusor.h"
#include "muster/values/tensor.h"

namespace muster::python {

// A number rounds to a floating dtype, and must be exact in an integer one. Bools and strings never
// convert, nor does a complex number to a real one. The error is a reason, as in "it is bool".
absl::StatusOr<Tensor> CastNumbers(Tensor tensor, DType dtype);

}  // namespace muster::python
