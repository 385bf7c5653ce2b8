// Writes the statements of one kernel: those that compute an element of a node, and store it.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "muster/gpu/compiler/fusion.h"
#include "muster/gpu/compiler/index.h"

namespace muster::gpu {

// A kernel gets the address of this element of a stored node. Taking the first constant of its
// positions out of the text lets slices at different offsets share a kernel.
struct KernelArgument {
  NodeId node{};
  int64_t offset = 0;
};

// One load of a stored node's element.
struct Load {
  NodeId node{};
  Index position;  // Expanded.
};

// The text names nothing of the program's, so equal work gives equal text. The kernel works for one
// client, and finds that client's part of each buffer from its place in the grid.
class KernelWriter {
 public:
  explicit KernelWriter(const FusedProgram& program) : program_(program) {}

  IndexAlgebra& algebra() { return algebra_; }
  const std::vector<KernelArgument>& arguments() const { return arguments_; }

  // The loads that were written since the last call.
  std::vector<Load> TakeLoads() { return std::exchange(loads_, {}); }

  void Line(std::string_view text);

  // Starts a block in braces after `head`. What is computed in it is forgotten at its end.
  void Open(std::string_view head);
  void Close();

  // A new variable, which is not const. Returns its name.
  std::string Declare(DType dtype, std::string_view expression);

  // A new array in the block's shared memory, with an element for each thread. Returns its name.
  std::string DeclareShared(DType dtype);

  // A variable of the type `offset` that takes `count` values from 0. The caller declares it.
  Index Counter(std::string name, int64_t count);

  // A new variable of that kind, with the expression's value.
  Index DeclareIndex(std::string_view expression, int64_t count);

  // An expression of the type `offset`.
  std::string Text(const Index& index);

  // The name of the node's element at a position. A stored node is loaded, and any other computed.
  std::string Value(NodeId id, const Index& position);

  // Computes the element, even of a stored node, which must not be a reduction, scatter or product.
  std::string Compute(NodeId id, const Index& position);

  // Has Value give this name for the element, until the end of the block.
  void Remember(NodeId id, const Index& position, std::string name);

  // The element of a stored node, as something to assign to.
  std::string Element(NodeId id, const Index& position);

  std::string Finish() const;

 private:
  struct Scope {
    std::map<std::pair<NodeId, Index>, std::string> values;
    std::vector<int> terms;
  };

  std::string ComputeView(const Node& view, const Index& position);
  std::string ComputeGather(const Node& gather, const Index& position);
  std::string DefineTerm(int number);

  const FusedProgram& program_;
  IndexAlgebra algebra_;
  std::vector<Scope> scopes_{1};
  std::vector<KernelArgument> arguments_;
  std::vector<Load> loads_;
  std::string declarations_;
  std::string body_;
  int names_ = 0;
  int64_t greatest_offset_ = 0;  // Decides whether `offset` has 32 bits or 64.
  bool draws_ = false;
};

}  // namespace muster::gpu
