// Records a case's graph as a static step, lowers that, and compares it with the CPU's run.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "muster/gpu/lowering/lowering.h"
#include "tests/kernels/golden.h"

namespace muster::testing {

// Gives a program's outputs, for one client with these inputs.
using Runner = std::function<std::vector<Tensor>(const gpu::Program&, std::span<const Tensor>)>;

struct LoweredCase {
  // The inputs that are `constant` become constants of the graph, and the others arguments. So does
  // each variable that the graph makes.
  static absl::StatusOr<LoweredCase> Of(internal::Engine& engine, const GoldenCase& golden,
                                        const std::vector<bool>& constant);

  // With as many arguments as the case's ops and their rules allow.
  static absl::StatusOr<LoweredCase> Of(internal::Engine& engine, const GoldenCase& golden);

  absl::StatusOr<std::vector<Tensor>> RunOnCpu(internal::Engine& engine) const;
  absl::StatusOr<std::vector<Tensor>> Run(internal::Engine& engine, const Runner& runner) const;

  // How the two runs differ, if they do. They agree if both fail.
  std::optional<std::string> Disagreement(internal::Engine& engine, const Runner& runner) const;

  internal::StaticStep step;
  std::vector<Tensor> arguments;
  gpu::Program program;
  gpu::LoweredStep lowered;
  float tolerance = 1;  // As in a GoldenCase.
};

// A case of one op, with no expected results.
GoldenCase CaseOf(const std::string& op, std::vector<Tensor> inputs, Attrs attrs = {},
                  int num_outputs = 1);

// Seeded cases of the ops that have none from TensorFlow, or none that is too large to be folded.
std::vector<GoldenCase> FurtherCases();

}  // namespace muster::testing
