// Which of a program's values are stored. Every other is computed by the kernels that need it.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "muster/gpu/primitives/program.h"

namespace muster::gpu {

// An operand of a product, as elements of a stored node.
struct StridedMatrices {
  NodeId node{};
  int64_t offset = 0;
  int64_t batch_stride = 0;
  int64_t row_stride = 0;
  int64_t column_stride = 0;
};

struct FusedNode : Node {
  bool given() const { return primitive == Primitive::kInput || primitive == Primitive::kConstant; }

  // It is computed once, and has a place in memory unless only its own kernel reads it.
  bool stored = false;

  // The stored nodes that computing it reads, in order, and about how many statements that takes.
  std::vector<NodeId> sources;
  int statements = 0;

  // If it is one of the program's outputs, which.
  std::optional<int> output;

  // Of a product: its operands, and the length of each of its sums.
  std::array<StridedMatrices, 2> factors;
  int64_t terms = 0;
};

struct FusedProgram {
  const FusedNode& operator[](NodeId id) const { return nodes[static_cast<size_t>(id)]; }
  FusedNode& operator[](NodeId id) { return nodes[static_cast<size_t>(id)]; }

  // The program's, and then copies for outputs that need a node of their own.
  std::vector<FusedNode> nodes;
};

// The program must be free of errors.
FusedProgram Fuse(const Program& program);

}  // namespace muster::gpu
