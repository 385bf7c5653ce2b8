#pragma once

#include <compare>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "muster/values/graph.h"

namespace muster::internal {

// One output of a node.
struct Port {
  int node = -1;
  int output = 0;
  friend auto operator<=>(const Port&, const Port&) = default;
};

// The engine's own ops. The attribute "index" says which argument.
inline constexpr std::string_view kArgumentOp = "_MusterArgument";

struct FlowNode {
  std::string name;
  std::string op;
  Attrs attrs;
  std::vector<Port> inputs;
  std::vector<int> after;  // Nodes that must run first.
  int num_outputs = 1;
  // The devices that the calls around it asked for, outermost first, and then its own. Only a
  // cluster session reads them.
  std::vector<std::string> devices;

  // The value of a Const node; otherwise null.
  const Tensor* constant() const;
};

// A graph on its way to a plan, with calls inlined and edges as indices. Rewrites edit it freely:
// they change nodes in place or append new ones, and then call Tidy.
//
// By the time of the optimisations it is acyclic, and its nodes are in the order in which they will
// run. A lowered conditional is still there as Switch and Merge: a node that reads, or comes after,
// something on an untaken branch is skipped. So a node that replaces others keeps all their
// `after`.
struct FlowGraph {
  std::vector<FlowNode> nodes;
  int num_arguments = 0;
  std::vector<Port> results;
  std::vector<int> effects;  // Nodes that must run, though no result reads them.
  // Whether arguments and results may be missing, as those of a lowered loop's body are.
  bool is_loop_body = false;
  // During the lowerings: whether the user has replaced the op of a name with one of their own.
  std::function<bool(std::string_view op)> is_replaced = [](std::string_view) { return false; };

  int Add(FlowNode node);

  // For each node, how many inputs and results read each of its outputs.
  std::vector<std::vector<int>> CountReaders() const;

  // Drops the nodes that nothing needs, and sorts the rest so that each follows what it depends on,
  // keeping their order where it can. This renumbers them. Fails on a cycle, unless it passes
  // through NextIteration.
  absl::Status Tidy();
};

}  // namespace muster::internal
