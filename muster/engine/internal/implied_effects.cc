#include "muster/engine/internal/implied_effects.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "muster/engine/support/node_scope.h"
#include "muster/values/support/find_attr.h"

namespace muster::internal {
namespace {

// Running a node that only reads, where no result needs it, could only fail, as a read of an unset
// variable does. So those are left out.
bool IsUpdate(const Node& node, const Graph& library, const OpTable& ops) {
  if (const GraphFunction* const callee = FindCallee(library, node)) return callee->stateful;
  const Op* const op = ops.Find(node.op);
  return op != nullptr &&
         (op->traits.effect == OpEffect::kStateful || op->traits.effect == OpEffect::kControl);
}

// Lowered loops carry references by ops of the same names, with a prefix.
bool Is(const Node& node, std::string_view op) {
  return node.op == op || node.op == Concat("Ref", op);
}

// The nodes of one lowered loop, without those of the loops nested in it. Frame 0 is the function.
struct Frame {
  int parent = 0;
  std::vector<int> nodes;
};

// For each node, the nodes that read it or wait for it. The last list has those that read no node.
absl::StatusOr<std::vector<std::vector<int>>> FindReaders(const std::vector<Node>& nodes) {
  std::map<std::string_view, int> by_name;
  for (int index = 0; index < std::ssize(nodes); ++index) by_name.emplace(nodes[index].name, index);
  std::vector<std::vector<int>> readers(nodes.size() + 1);
  for (int index = 0; index < std::ssize(nodes); ++index) {
    bool reads_a_node = false;
    for (const std::string& input : nodes[index].inputs) {
      MUSTER_ASSIGN_OR_RETURN(const Edge edge, Edge::Parse(input));
      const auto source = by_name.find(edge.node);
      if (source == by_name.end()) continue;  // A parameter.
      readers[source->second].push_back(index);
      reads_a_node = true;
    }
    if (!reads_a_node) readers.back().push_back(index);
  }
  return readers;
}

// A node is in the frame that its inputs are given to. Each frame is listed after its parent.
absl::StatusOr<std::vector<Frame>> FindFrames(const std::vector<Node>& nodes) {
  MUSTER_ASSIGN_OR_RETURN(const std::vector<std::vector<int>> readers, FindReaders(nodes));
  std::vector<Frame> frames(1);
  std::map<std::string, int> by_name;
  std::vector<bool> placed(nodes.size());
  std::vector<std::pair<int, int>> to_place;  // A node and its frame.
  for (const int index : readers.back()) to_place.emplace_back(index, 0);
  while (!to_place.empty()) {
    const auto [index, frame] = to_place.back();
    to_place.pop_back();
    if (placed[index]) continue;
    placed[index] = true;
    frames[frame].nodes.push_back(index);

    int frame_of_outputs = Is(nodes[index], "Exit") ? frames[frame].parent : frame;
    const auto* const name = FindAttr<std::string>(nodes[index], "frame_name");
    if (name != nullptr && Is(nodes[index], "Enter")) {
      const auto [entry, is_new] = by_name.emplace(*name, frames.size());
      if (is_new) frames.push_back({.parent = frame});
      frame_of_outputs = entry->second;
    }
    for (const int reader : readers[index]) to_place.emplace_back(reader, frame_of_outputs);
  }
  return frames;
}

// A node that waits for one on a branch not taken is skipped too, but a ControlTrigger is not. So
// whatever must follow the updates waits for a trigger, and gives its name.
std::string AddTrigger(GraphFunction& function, const std::vector<int>& awaited) {
  Node trigger{.name = Concat("muster/effects_", function.nodes.size()), .op = "ControlTrigger"};
  for (const int index : awaited) trigger.inputs.push_back("^" + function.nodes[index].name);
  return function.nodes.emplace_back(std::move(trigger)).name;
}

}  // namespace

bool IsDefun(const GraphFunction& function) {
  return function.attrs.contains("_disable_call_shape_inference");
}

absl::StatusOr<std::optional<GraphFunction>> WithImpliedEffects(const GraphFunction& function,
                                                                const Graph& library,
                                                                const OpTable& ops) {
  const auto is_update = [&](const Node& node) { return IsUpdate(node, library, ops); };
  if (!function.stateful || !function.effects.empty() ||
      std::ranges::none_of(function.nodes, is_update)) {
    return std::nullopt;
  }
  MUSTER_ASSIGN_OR_RETURN(const std::vector<Frame> frames, FindFrames(function.nodes));
  std::vector<std::vector<int>> awaited(frames.size());
  for (size_t frame = 0; frame < frames.size(); ++frame) {
    for (const int index : frames[frame].nodes) {
      if (is_update(function.nodes[index])) awaited[frame].push_back(index);
    }
  }

  // No edge may leave a loop but through an Exit. So each iteration waits for the loop's updates,
  // and the frame around it waits for its exits.
  GraphFunction copy = function;
  for (size_t frame = frames.size() - 1; frame > 0; --frame) {
    if (awaited[frame].empty()) continue;
    const std::string trigger = AddTrigger(copy, awaited[frame]);
    for (const int index : frames[frame].nodes) {
      Node& node = copy.nodes[index];
      if (Is(node, "NextIteration")) node.inputs.push_back("^" + trigger);
      if (Is(node, "Exit")) awaited[frames[frame].parent].push_back(index);
    }
  }
  std::string trigger = AddTrigger(copy, awaited[0]);
  copy.effects = {std::move(trigger)};
  return copy;
}

}  // namespace muster::internal
