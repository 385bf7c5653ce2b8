// The one argument of a computation, from those of a Python call.
#pragma once

#include <nanobind/nanobind.h>

#include <optional>

#include "absl/status/statusor.h"
#include "muster/types/type.h"

namespace muster::python {

namespace nb = nanobind;

// A call takes the whole argument, or a tuple's elements by position or name. Gives nothing for a
// function without a parameter. Needs the GIL.
absl::StatusOr<std::optional<nb::object>> PackArguments(const Type& function,
                                                        const nb::tuple& arguments,
                                                        const nb::dict& named);

}  // namespace muster::python
