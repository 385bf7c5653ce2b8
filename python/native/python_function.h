// The op that calls a Python function.
#pragma once

#include <memory>

#include "muster/engine/op_table.h"

namespace muster::python {

// The standard ops, and those that `_core.python_call` writes. Never destroyed.
const std::shared_ptr<const OpTable>& OpsWithPython();

}  // namespace muster::python
