// The ops that come with Muster. Everything else in this folder is internal.
#pragma once

#include <memory>

#include "muster/engine/op_table.h"

namespace muster {

// Built on first use, and never destroyed.
const std::shared_ptr<const OpTable>& StandardOps();

}  // namespace muster
