// What is known of a value before it is computed.
#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "muster/executors/support/remote_session.h"

namespace muster::internal {

struct Outline {
  std::optional<Type> type;
  // A tuple's, which may be known though its type is not.
  Names names;
  // The number of values joined to make it. It bounds the size of the type, which a tuple of a
  // value and itself doubles.
  size_t weight = 1;
};

// The outline of what `creation` makes from values with these outlines. A selection by a name that
// is known becomes one by index. Fails with INVALID_ARGUMENT, naming both types, for a call whose
// argument no value could make fit.
absl::StatusOr<Outline> Infer(Creation& creation, std::span<const Outline> inputs);

}  // namespace muster::internal
