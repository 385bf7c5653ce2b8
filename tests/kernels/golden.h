// The cases that TensorFlow computed. See tests/oracle/README.md.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "muster/engine/support/engine.h"
#include "muster/values/graph.h"

namespace muster::testing {

struct GoldenCase {
  // Feeds the arguments in place of `inputs`, with fresh resources.
  absl::StatusOr<std::vector<Tensor>> Run(internal::Engine& engine, std::vector<Tensor> arguments,
                                          const CancelToken& cancel = {}) const;

  // Why a result is not the expected one, or nothing if it is.
  std::optional<std::string> Mismatch(const Tensor& result, const Tensor& wanted) const;

  // The same, for the first of all the results that is not as `expected` has it.
  std::optional<std::string> Mismatch(const std::vector<Tensor>& results) const;

  // The op, where the case was declared, and its inputs.
  std::string Describe() const;

  std::string name;
  std::string op;  // Empty if the case is a whole graph.
  Graph graph{};
  std::vector<std::string> feeds;
  std::vector<Tensor> inputs;
  std::vector<std::string> fetches;
  std::vector<Tensor> expected;
  std::string error;    // TensorFlow's, if the case must fail.
  std::string compare;  // "exact", "close" or "shape".
  float tolerance = 0;  // A multiple of the dtype's.
};

// The standard ops, and the folder of the files that cases read.
EngineOptions GoldenEngineOptions();

// Equal tensors that share nothing with these.
std::vector<Tensor> DeepCopies(const std::vector<Tensor>& tensors);

// Sorted.
std::vector<std::string> GoldenFamilies();

std::vector<GoldenCase> ReadGoldenCases(const std::string& family);

}  // namespace muster::testing
