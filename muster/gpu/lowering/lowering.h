// Writes a static step as primitives.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "muster/engine/support/static_step.h"
#include "muster/gpu/primitives/program.h"

namespace muster::gpu {

// What a step has become within a program. It does not refer to the step. Immutable.
struct LoweredStep {
  // A run of a stateful random op.
  struct Draw {
    std::vector<uint64_t> name_hashes;
    int64_t seed = 0;
    int64_t seed2 = 0;
    int64_t samples = 0;
  };

  // One client's value of `streams`, which is uint64[draws,3], for its next step. It counts the
  // draws in `run` as the step on the CPU would, so call it once for each step that the client
  // takes, with run.node as that would find it.
  Tensor NextStreams(internal::RunContext& run) const;

  // The error that a value of `failure` stands for; OK for 0.
  absl::Status Failure(int32_t number) const;

  std::vector<NodeId> results;  // One for each of the step's.

  // If the step draws: an input for each client, which the lowering has added to the program.
  std::optional<NodeId> streams;
  std::vector<Draw> draws;

  // If data can make the step fail, as an index that is out of range or an assertion can: an int32
  // scalar, which is 0 or the number of the first check that failed. The results then mean nothing.
  std::optional<NodeId> failure;
  std::vector<absl::Status> failures;  // Of the checks, from number 1 on.
};

// Adds the step's work to the program, reading one of its nodes for each of the step's arguments.
// It declares no outputs. The engine is the one that recorded the step.
//
// Fails with UNIMPLEMENTED, naming the op and the node, if an op has no rule or a dtype that
// devices lack. The program is then of no use.
absl::StatusOr<LoweredStep> LowerStep(const internal::StaticStep& step, internal::Engine& engine,
                                      Program& program, std::span<const NodeId> arguments);

// The ops that have a rule, sorted.
std::vector<std::string> LoweredOps();

}  // namespace muster::gpu
