// Finds the ops that the oracle's cases put to the test. That a graph names an op is not enough:
// the node may be unneeded, on a branch that is not taken, in a function that is not called, or
// fused.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "muster/engine/support/engine.h"
#include "tests/kernels/golden.h"

namespace muster::testing {

// For one thread. The kernels of its engine run on that thread too.
class OpCoverage {
 public:
  OpCoverage();

  // Runs the case, which counts only if it gives TensorFlow's results.
  void Add(const GoldenCase& golden);

  // Whether the op's kernel ran in such a case. An op whose kernel is never loaded, because the
  // compiler or a lowering always turns it into others, is covered once that happened to a node
  // that a result depends on.
  bool Covers(const std::string& op) const;

 private:
  void AddOpsThatLoadingRemoves(const GoldenCase& golden, const std::set<std::string>& ran_at_load);

  std::set<std::string> ran_in_this_case_;
  std::set<std::string> ran_;
  std::set<std::string> loaded_;
  std::set<std::string> consumed_;
  internal::Engine engine_;
};

}  // namespace muster::testing
