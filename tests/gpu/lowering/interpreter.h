// Runs a program's primitives on the host, one element at a time. It compiles nothing, so it can
// check the rules of the lowering on thousands of cases.
#pragma once

#include <span>
#include <vector>

#include "muster/gpu/primitives/program.h"

namespace muster::testing {

// The program's outputs, for one client with these inputs.
std::vector<Tensor> Interpret(const gpu::Program& program, std::span<const Tensor> inputs);

}  // namespace muster::testing
