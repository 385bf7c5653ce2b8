#pragma once

#include "muster/engine/internal/compiler.h"
#include "muster/engine/kernel.h"

namespace muster::internal {

// The kernel of a node for an engine that has a device. In each run it either records the op for
// the device, or gives the CPU's kernel its inputs in host memory.
Kernel MakeOffloadingKernel(Kernel on_cpu, const FlowGraph& graph, int node, Compiler& compiler);

}  // namespace muster::internal
