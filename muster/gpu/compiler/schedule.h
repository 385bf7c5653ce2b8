// The order in which a program's stored nodes are computed, and which of them share a kernel.
#pragma once

#include <optional>
#include <set>
#include <vector>

#include "muster/gpu/compiler/fusion.h"
#include "muster/gpu/compiler/generator.h"

namespace muster::gpu {

struct ScheduledStep {
  // Nothing for a product.
  std::optional<GeneratedKernel> kernel;
  std::vector<NodeId> written;
  std::set<NodeId> loaded;
};

struct Schedule {
  std::vector<ScheduledStep> steps;

  // The updates that are computed while their inputs are still needed. They go to the workspace,
  // and are copied over the inputs after the last step. Every other is written in place.
  std::set<NodeId> late_updates;
};

Schedule MakeSchedule(const Program& program, const FusedProgram& fused);

}  // namespace muster::gpu
