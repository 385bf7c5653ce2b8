#pragma once

#include <memory>

#include "muster/tools/internal/command.h"

namespace muster::internal {

std::unique_ptr<Command> MakeOpsCommand();
std::unique_ptr<Command> MakeSplitCommand();
std::unique_ptr<Command> MakeTrainCommand();
std::unique_ptr<Command> MakeWorkerCommand();

}  // namespace muster::internal
