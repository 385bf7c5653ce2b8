#include <algorithm>
#include <functional>
#include <map>
#include <queue>
#include <set>
#include <utility>
#include <vector>

#include "muster/engine/support/flow_graph.h"
#include "muster/kernels/fusion/network_fusion.h"

namespace muster::internal {
namespace {

bool IsUpdate(const FlowNode& node) {
  return node.op == kMatMulUpdateOp || node.op == kMatMulAssignOp || node.op == kMatMulAccumulateOp;
}

// A topological sort that keeps the order of the nodes, except that an update waits while a node
// that has not run yet holds its base. It adds no edges, since a control edge would also pass on
// that a branch was not taken.
class UpdateSorter {
 public:
  explicit UpdateSorter(const FlowGraph& graph)
      : nodes_(graph.nodes), followers_(nodes_.size()), unmet_(nodes_.size()) {
    for (int index = 0; index < std::ssize(nodes_); ++index) {
      for (const Port& input : nodes_[index].inputs) {
        followers_[input.node].push_back(index);
        if (Holds(input)) ++readers_[input];
      }
      for (const int source : nodes_[index].after) followers_[source].push_back(index);
      unmet_[index] = nodes_[index].inputs.size() + nodes_[index].after.size();
      if (unmet_[index] == 0) ready_.push(index);
    }
  }

  std::vector<int> Sort() && {
    while (!ready_.empty() || !delayed_.empty()) {
      if (ready_.empty()) {
        // All that is left follows an update, so one of them cannot be in place.
        Place(*delayed_.begin());
        continue;
      }
      const int index = ready_.top();
      ready_.pop();
      if (IsUpdate(nodes_[index]) && !IsAlone(index)) {
        delayed_.insert(index);
        waiting_[BaseOf(index)].push_back(index);
      } else {
        Place(index);
      }
    }
    return std::move(order_);
  }

 private:
  // All reads of a variable share its elements, so they go by its handle.
  Port Storage(Port port) const {
    const FlowNode& source = nodes_[port.node];
    return source.op == "ReadVariableOp" ? source.inputs[0] : port;
  }
  Port BaseOf(int update) const { return Storage(nodes_[update].inputs[kUpdateBase]); }

  // A handle holds no elements.
  bool Holds(Port input) const { return !handles_.contains(input); }

  std::set<Port> FindHandles() const {
    std::set<Port> handles;
    for (const FlowNode& node : nodes_) {
      if (node.op == "ReadVariableOp") handles.insert(node.inputs[0]);
      if (node.op == kMatMulAccumulateOp) handles.insert(node.inputs[kUpdateBase]);
    }
    return handles;
  }

  bool IsAlone(int update) {
    const Port base = BaseOf(update);
    const auto holds_base = [&](Port input) { return Holds(input) && Storage(input) == base; };
    return holders_[base] == std::ranges::count_if(nodes_[update].inputs, holds_base);
  }

  void Place(int index) {
    delayed_.erase(index);
    order_.push_back(index);
    for (int output = 0; output < nodes_[index].num_outputs; ++output) {
      holders_[Storage({index, output})] += readers_[{index, output}];
    }
    for (const Port& input : nodes_[index].inputs) {
      if (Holds(input)) Release(Storage(input));
    }
    for (const int follower : followers_[index]) {
      if (--unmet_[follower] == 0) ready_.push(follower);
    }
  }

  void Release(Port storage) {
    constexpr int kMostInputs = 6;  // Of an update.
    const auto found = waiting_.find(storage);
    if (--holders_[storage] > kMostInputs || found == waiting_.end()) return;
    for (const int update : found->second) {
      if (delayed_.erase(update) > 0) ready_.push(update);
    }
    waiting_.erase(found);
  }

  const std::vector<FlowNode>& nodes_;
  const std::set<Port> handles_ = FindHandles();
  std::vector<std::vector<int>> followers_;
  std::vector<size_t> unmet_;  // For each node, its edges from nodes that are not yet placed.
  std::map<Port, int> readers_;
  std::map<Port, int> holders_;  // For each storage, the reads of it that are still to come.
  std::priority_queue<int, std::vector<int>, std::greater<>> ready_;
  std::set<int> delayed_;
  std::map<Port, std::vector<int>> waiting_;  // Delayed updates, by their base.
  std::vector<int> order_;
};

}  // namespace

absl::Status DelayUpdates(FlowGraph& graph) {
  if (std::ranges::none_of(graph.nodes, IsUpdate)) return absl::OkStatus();
  const std::vector<int> order = UpdateSorter(graph).Sort();
  std::vector<int> new_index(order.size());
  std::vector<FlowNode> sorted;
  sorted.reserve(order.size());
  for (const int index : order) {
    new_index[index] = static_cast<int>(sorted.size());
    FlowNode& node = sorted.emplace_back(std::move(graph.nodes[index]));
    for (Port& input : node.inputs) input.node = new_index[input.node];
    for (int& source : node.after) source = new_index[source];
  }
  graph.nodes = std::move(sorted);
  for (Port& result : graph.results) result.node = new_index[result.node];
  for (int& effect : graph.effects) effect = new_index[effect];
  return absl::OkStatus();
}

}  // namespace muster::internal
