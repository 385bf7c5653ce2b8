// Small programs that between them use every kind of construct. Muster runs them here, and TFF's
// own worker runs the portable ones in tests/tff.
#pragma once

#include <string>
#include <vector>

#include "muster/builder/expr.h"

namespace muster::testing {

struct Program {
  std::string name;
  Value argument;
  Body body;
  std::string expected;
  bool portable = true;
};

std::vector<Program> GraphPrograms();
std::vector<Program> FederatedPrograms();

}  // namespace muster::testing
