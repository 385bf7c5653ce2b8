#pragma once

#include <memory>

#include "muster/tools/internal/command.h"

namespace muster::internal {

std::unique_ptr<Command> MakeDevicesCommand();
std::unique_ptr<Command> MakeOpsCommand();
std::unique_ptr<Command> MakeSplitCommand();
std::unique_ptr<Command> MakeStatsCommand();
std::unique_ptr<Command> MakeTrainCommand();
std::unique_ptr<Command> MakeWorkerCommand();
std::unique_ptr<Command> MakeRunCommand();
std::unique_ptr<Command> MakeServeCommand();
std::unique_ptr<Command> MakeCallCommand();
std::unique_ptr<Command> MakeInspectCommand();
std::unique_ptr<Command> MakeStatusCommand();
std::unique_ptr<Command> MakeSiteCommand();
std::unique_ptr<Command> MakeCertsCommand();
std::unique_ptr<Command> MakeCompletionCommand();

}  // namespace muster::internal
