#pragma once

#include <memory>

#include "muster/executors/composing/roster.h"

namespace muster::internal {

// Runs each pass as ranges on the children.
std::shared_ptr<PassRunner> MakeComposingRunner(Children children, Composition composition);

}  // namespace muster::internal
