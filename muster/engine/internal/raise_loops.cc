#include "muster/engine/internal/raise_loops.h"

#include <algorithm>
#include <map>
#include <utility>

#include "muster/engine/internal/raised_loop.h"
#include "muster/engine/support/structural_ops.h"
#include "muster/values/support/find_attr.h"

namespace muster::internal {
namespace {

// Where a tensor lives: in which outermost loop, and inside how many loops in all.
struct Location {
  int loop = -1;
  int depth = 0;
  friend bool operator==(const Location&, const Location&) = default;
};

// The nodes of one outermost loop. Those of the loops nested in it are just part of its body.
struct Frame {
  std::vector<int> enters;
  std::vector<int> next_iterations;
  std::vector<int> exits;
  std::vector<int> body;  // Includes the two lists above.
};

absl::Status Misplaced(const FlowNode& node) {
  return InvalidArgument("the ", node.op, " node ", Quote(node.name),
                         " does not fit the loop frames of its inputs");
}

absl::StatusOr<Location> LocateInputs(const FlowGraph& graph, int index,
                                      const std::vector<Location>& locations) {
  const FlowNode& node = graph.nodes[index];
  std::vector<int> sources = node.after;
  for (const Port& input : node.inputs) sources.push_back(input.node);
  std::erase_if(sources, [&](int source) { return source >= index; });  // Back edges.
  if (sources.empty()) return Location{};
  for (const int source : sources) {
    if (locations[source] != locations[sources[0]]) return Misplaced(node);
  }
  return locations[sources[0]];
}

absl::StatusOr<std::vector<Frame>> FindFrames(const FlowGraph& graph) {
  std::vector<Frame> frames;
  std::map<std::string, int> by_name;
  std::vector<Location> locations(graph.nodes.size());  // Of each node's outputs.
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const FlowNode& node = graph.nodes[index];
    MUSTER_ASSIGN_OR_RETURN(const Location here, LocateInputs(graph, index, locations));
    locations[index] = here;
    if (here.depth > 0) {
      Frame& frame = frames[here.loop];
      frame.body.push_back(index);
      if (node.op == "Enter") ++locations[index].depth;
      if (node.op == "Exit") --locations[index].depth;
      if (locations[index].depth == 0) {
        locations[index].loop = -1;
        frame.exits.push_back(index);
      }
      if (node.op == "NextIteration" && here.depth == 1) frame.next_iterations.push_back(index);
    } else if (const auto* name = FindAttr<std::string>(node, "frame_name");
               node.op == "Enter" && name != nullptr) {
      const int loop = by_name.emplace(*name, frames.size()).first->second;
      frames.resize(by_name.size());
      frames[loop].enters.push_back(index);
      locations[index] = {loop, 1};
    } else if (node.op == "Enter" || node.op == "Exit" || node.op == "NextIteration") {
      return Misplaced(node);
    }
  }
  return frames;
}

// The body takes what enters, then what the last iteration passed on. It gives what it passes on,
// then what exits. Each is missing in the iterations in which TensorFlow would not deliver it.
absl::StatusOr<FlowGraph> ExtractBody(const FlowGraph& graph, const Frame& frame) {
  FlowGraph body{.is_loop_body = true};
  // From a node of the graph to the node of the body that stands for its outputs.
  absl::flat_hash_map<int, int> read_as;
  for (const std::vector<int>* sources : {&frame.enters, &frame.next_iterations}) {
    for (const int source : *sources) {
      read_as[source] = body.Add({.name = graph.nodes[source].name,
                                  .op = std::string(kArgumentOp),
                                  .attrs = {{"index", body.num_arguments++}}});
    }
  }
  absl::flat_hash_map<int, int> copy_of;
  for (const int index : frame.body) {
    copy_of[index] = body.Add(graph.nodes[index]);
    read_as.try_emplace(index, copy_of[index]);
  }
  for (const int index : frame.body) {
    FlowNode& node = body.nodes[copy_of[index]];
    for (Port& input : node.inputs) {
      if (!read_as.contains(input.node)) return Misplaced(node);
      input.node = read_as[input.node];
    }
    for (int& source : node.after) {
      if (!read_as.contains(source)) return Misplaced(node);
      source = read_as[source];
    }
  }
  for (const std::vector<int>* sinks : {&frame.next_iterations, &frame.exits}) {
    for (const int sink : *sinks) {
      body.nodes[copy_of[sink]].op = "Identity";
      body.results.push_back({copy_of[sink]});
    }
  }
  return body;
}

absl::Status Raise(FlowGraph& graph, const Frame& frame, Compiler& compiler) {
  auto loop = std::make_shared<Loop>();
  auto body = std::make_shared<LoopBody>();
  MUSTER_ASSIGN_OR_RETURN(body->graph, ExtractBody(graph, frame));
  MUSTER_ASSIGN_OR_RETURN(loop->body, compiler.Finish(body->graph));
  loop->num_carried = static_cast<int>(frame.next_iterations.size());

  FlowNode node{.name = *FindAttr<std::string>(graph.nodes[frame.enters[0]], "frame_name"),
                .op = std::string(kLoopOp),
                .num_outputs = static_cast<int>(frame.exits.size())};
  for (const int enter : frame.enters) {
    const auto* const is_constant = FindAttr<bool>(graph.nodes[enter], "is_constant");
    loop->invariant.push_back(is_constant != nullptr && *is_constant);
    graph.nodes[enter].op = "Identity";
    node.inputs.push_back({enter});
  }
  node.attrs.emplace("loop", Tensor::Variant(std::move(loop)));
  node.attrs.emplace("body", Tensor::Variant(std::move(body)));
  const int index = graph.Add(std::move(node));
  for (int output = 0; output < std::ssize(frame.exits); ++output) {
    FlowNode& exit = graph.nodes[frame.exits[output]];
    exit = {.name = exit.name, .op = "Identity", .inputs = {{index, output}}};
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<std::vector<int>>> FindLoops(const FlowGraph& graph) {
  MUSTER_ASSIGN_OR_RETURN(const std::vector<Frame> frames, FindFrames(graph));
  std::vector<std::vector<int>> loops;
  for (const Frame& frame : frames) {
    std::vector<int>& nodes = loops.emplace_back(frame.enters);
    nodes.insert(nodes.end(), frame.body.begin(), frame.body.end());
  }
  return loops;
}

absl::Status RaiseLoops(FlowGraph& graph, Compiler& compiler) {
  MUSTER_ASSIGN_OR_RETURN(const std::vector<Frame> frames, FindFrames(graph));
  if (frames.empty()) return absl::OkStatus();
  for (const Frame& frame : frames) MUSTER_RETURN_IF_ERROR(Raise(graph, frame, compiler));
  MUSTER_RETURN_IF_ERROR(graph.Tidy());
  const auto left = std::ranges::find(graph.nodes, "NextIteration", &FlowNode::op);
  if (left == graph.nodes.end()) return absl::OkStatus();
  return InvalidArgument("the loop of the node ", Quote(left->name), " is read without an Exit");
}

}  // namespace muster::internal
