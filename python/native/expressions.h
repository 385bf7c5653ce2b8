// The builder's expressions, as Python writes them. muster::Expr itself is bound as `_core.Expr`,
// and Python never holds one that has failed. All of these need the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include "muster/builder/expr.h"

namespace muster::python {

namespace nb = nanobind;

// The expression, unless it has failed: that is raised as RaiseTypeError does.
Expr Checked(Expr expr);

// From an Expr, a number, an array, or a tuple, mapping or dataclass of such. A list is a tuple if
// it holds an Expr or starts with an array, and otherwise a tensor. Arrays are copied.
Expr ToExpr(nb::handle object);

// Whether the object is an Expr, or a structure with one inside.
bool HoldsExpr(nb::handle object);

// A body of one parameter that calls the function: through `__muster_call__` if it has that, and
// otherwise with a tuple's elements as separate arguments if it takes several. What the function
// raises passes through the builder. The function must outlive the body.
Body ToBody(nb::handle function);
Body ToBodyWithoutParameter(nb::handle function);

// Whether one of those bodies is running on this thread.
bool IsTracing();

}  // namespace muster::python
