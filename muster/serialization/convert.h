// Fitting a value to the type that it is meant to have.
#pragma once

#include "absl/status/statusor.h"
#include "muster/values/value.h"

namespace muster {

// The value as one of `type`, with the type's names. A number converts to another numeric dtype
// where nothing is lost: 10.0 is the int32 10, but 10.5 is no int32. Bools, strings, sequences and
// computations never convert. Any other mismatch is INVALID_ARGUMENT, and names both types.
absl::StatusOr<Value> ConvertValue(const Value& value, const Type& type);

}  // namespace muster
