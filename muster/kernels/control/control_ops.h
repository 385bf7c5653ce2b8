#pragma once

#include "muster/engine/op_table.h"

namespace muster::internal {

void AddCheckOps(OpTable& ops);
void AddFunctionalOps(OpTable& ops);
void AddRemoteCall(OpTable& ops);
void AddGrapplerOps(OpTable& ops);

absl::Status MoveChannelsLast(FlowGraph& graph);

}  // namespace muster::internal
