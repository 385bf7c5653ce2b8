// The text of a kernel that computes some stored nodes.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "muster/gpu/compiler/fusion.h"
#include "muster/gpu/compiler/kernel_writer.h"

namespace muster::gpu {

// What a kernel ranges over: the elements of [outer, length, inner]. Those that differ only along
// the middle axis make a row, and a reduction gives one value for each row. In a kernel without a
// reduction, each element is a row.
struct Domain {
  int64_t rows() const { return outer * inner; }
  int64_t size() const { return rows() * length; }

  friend bool operator==(const Domain&, const Domain&) = default;

  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;
};

// Stored nodes that one kernel computes, in order. Each has a value for each row or for each
// element. So a softmax, or a normalisation and what follows it, can be one kernel.
//
// For a scatter, which must be alone in its kernel, this is only the copy of its base.
struct KernelGroup {
  Domain domain;
  std::vector<NodeId> members;
};

struct GeneratedKernel {
  std::string text;
  std::vector<KernelArgument> arguments;
  int64_t blocks = 1;

  // The nodes that it reads from memory.
  std::set<NodeId> loaded;

  // The pairs of a member and a loaded node, such that the member can be written over the node.
  std::set<std::pair<NodeId, NodeId>> overwritable;
};

// It writes the members to memory, except for those in `unwritten`. Gives nothing if one member
// needs an element of another that a different row computes, since rows run in no order.
std::optional<GeneratedKernel> GenerateKernel(const FusedProgram& program, const KernelGroup& group,
                                              const std::set<NodeId>& unwritten = {});

// The kernel that combines a scatter's updates into the copy of its base.
GeneratedKernel GenerateScatter(const FusedProgram& program, NodeId scatter);

}  // namespace muster::gpu
