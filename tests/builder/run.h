#pragma once

#include <string>

#include "muster/base/text.h"
#include "muster/builder/builder.h"
#include "muster/executors/context.h"
#include "tests/support/status.h"

namespace muster::testing {

// Builds the body for the argument's type, and calls it. The result must have the type that the
// builder promised.
inline Value Run(const Type& parameter, const Value& argument, const Body& body) {
  const Computation computation = Must(Build(parameter, body));
  Value result = Must(Invoke(computation, argument));
  Must(result.CheckType(computation.type()->result()));
  return result;
}
inline Value Run(const Value& argument, const Body& body) {
  return Run(Must(argument.GetType()), argument, body);
}

inline Tensor Floats(const Shape& shape, std::initializer_list<float> values) {
  return Must(Tensor::Vector(values).Reshaped(shape));
}

}  // namespace muster::testing
