#pragma once

#include <memory>

#include "muster/tools/internal/command.h"

namespace muster::internal {

std::unique_ptr<Command> MakeOpsCommand();

}  // namespace muster::internal
