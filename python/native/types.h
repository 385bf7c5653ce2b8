// Types and dtypes, as Python gives them. muster::Type itself is bound as `_core.Type`.
#pragma once

#include <nanobind/nanobind.h>

#include "muster/types/type.h"

namespace muster::python {

namespace nb = nanobind;

// `_core.DType`, which tells a dtype from a string in an op's attributes.
struct DTypeObject {
  DType dtype;
};

// From a Type, or from its text. Raises for anything else.
Type ToType(nb::handle type);

// From a `_core.DType`, a name such as "float32", or a dtype of NumPy's. Raises for anything else.
DType ToDType(nb::handle dtype);

// A tuple with None for each unknown size, or None if the rank is unknown.
nb::object FromShape(const PartialShape& shape);

}  // namespace muster::python
