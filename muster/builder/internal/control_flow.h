// What a branch, a loop or a call keeps of its bodies, so that a gradient can pass through it.
//
// The backward pass of a body computes the body's values again from its arguments. Random draws and
// reads of state would come out differently, so the forward pass saves those, and for a loop also
// the state of each iteration. What it saves is its tape: further outputs of the operation, after
// the leaves of its result. An operation is written with its tape only if something reads that.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "muster/builder/internal/trace.h"

namespace muster::internal {

// A body, as a function of the graph's library.
struct Subgraph {
  // The body's parameter and then `captures` are the function's parameters.
  Subgraph(const TracedBody& body, std::span<const Wire> captures);

  // They stand for the operation's inputs, other than a branch's selector.
  std::vector<Wire> parameters;
  // In order, without those on constants alone.
  std::vector<OperationPtr> steps;
  std::vector<Wire> results;
  std::vector<OperationPtr> effects;

  // What goes on the tape, and which of the operation's outputs has the first of it.
  std::vector<Wire> saved;
  size_t first_saved_output = 0;
};

struct ControlFlow {
  enum class Kind : uint8_t { kBranch, kCall, kLoop };

  Kind kind;
  // The branches; the function; or a loop's step, and then its condition.
  std::vector<Subgraph> bodies;
  // A branch or a call saves tensors as they are. A loop saves its number of iterations, and then a
  // list for each tensor.
  std::vector<Type> tape;
  size_t num_states = 0;  // Of a loop. Its other inputs go round unchanged.
};

std::shared_ptr<const ControlFlow> MakeBranches(std::vector<Subgraph> branches);
std::shared_ptr<const ControlFlow> MakeCall(Subgraph function);
// The step's results are the next state, and then the rest of its parameters.
std::shared_ptr<const ControlFlow> MakeLoop(Subgraph step, Subgraph condition, size_t num_states);

// The operation's outputs, with its tape.
std::vector<Wire> AllOutputs(const OperationPtr& operation);

bool IsOnTape(const Wire& wire);

// Whether running the step again is sure to give the same outputs, and needs only what a tape
// holds.
bool CanRunAgain(const Operation& step);

// The op, attributes and library that give the operation's outputs and its tape, from its inputs.
absl::StatusOr<OperationSpec> WithTape(const Operation& operation);

// What a loop saved in one iteration.
Expr ReadFromTape(const Expr& list, const Expr& iteration, const Type& type);

}  // namespace muster::internal
