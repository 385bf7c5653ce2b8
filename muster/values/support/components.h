// A dataset yields a flat list of tensors, its components. They are the leaves of an element, with
// each tuple whose elements all have names sorted by name, as TensorFlow sorts a dict.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "muster/types/type.h"
#include "muster/values/value.h"

namespace muster::internal {

// Component i is leaf ComponentOrder()[i] of element.Leaves().
std::vector<int> ComponentOrder(const Type& element);

// The element, with its names and in its declared order. Fails with INVALID_ARGUMENT unless the
// components fit the type.
absl::StatusOr<Value> FromComponents(const Type& element, std::vector<Tensor> components);

// The value must fit the type, which holds only tensors and tuples.
std::vector<Tensor> ToComponents(const Type& element, const Value& value);

}  // namespace muster::internal
