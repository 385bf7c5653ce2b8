#include "muster/cluster/placement/placer.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "muster/cluster/placement/op_traits.h"
#include "muster/engine/support/graph_loader.h"
#include "muster/engine/support/node_scope.h"

namespace muster::cluster::internal {
namespace {

// Sorted, and never empty.
using Devices = std::vector<int>;

// The devices that each request allows. A graph has few different ones.
class Requests {
 public:
  explicit Requests(const PlacementRules& rules) : rules_(rules) {}

  absl::StatusOr<const Devices*> Allowed(const std::string& request) {
    if (const auto found = known_.find(request); found != known_.end()) return &found->second;
    MUSTER_ASSIGN_OR_RETURN(DeviceName name, DeviceName::Parse(request));
    Devices devices = rules_.roster.Matching(name);
    if (rules_.soft) {
      // First the same task, then the same job, and then any.
      for (const DeviceName& wider : {DeviceName{.job = name.job, .task = name.task},
                                      DeviceName{.job = name.job}, DeviceName{}}) {
        if (devices.empty()) devices = rules_.roster.Matching(wider);
      }
    }
    if (devices.empty()) return rules_.roster.NoSuchDevice(request);
    return &known_.emplace(request, std::move(devices)).first->second;
  }

  // Null if they have none in common.
  const Devices* Common(const Devices* a, const Devices* b) {
    if (a == b) return a;
    const auto [found, added] = common_.try_emplace({a, b});
    if (added) std::ranges::set_intersection(*a, *b, std::back_inserter(found->second));
    return found->second.empty() ? nullptr : &found->second;
  }

 private:
  const PlacementRules& rules_;
  std::map<std::string, Devices> known_;
  std::map<std::pair<const Devices*, const Devices*>, Devices> common_;
};

bool Has(const Devices& devices, int device) { return std::ranges::binary_search(devices, device); }

class GraphPlacer {
 public:
  GraphPlacer(std::span<const Node> nodes, const PlacementRules& rules)
      : nodes_(nodes), rules_(rules), requests_(rules), inputs_(nodes.size()) {}

  absl::StatusOr<std::vector<int>> Place(std::span<const int> earlier) && {
    for (int node = 0; node < std::ssize(nodes_); ++node) {
      if (!by_name_.emplace(nodes_[node].name, node).second) {
        return InvalidArgument("two nodes are named ", Quote(nodes_[node].name));
      }
      MUSTER_RETURN_IF_ERROR(At(node, AddGroup(node, earlier)));
    }
    for (int node = 0; node < std::ssize(nodes_); ++node) {
      MUSTER_RETURN_IF_ERROR(At(node, FindInputs(node)));
      MUSTER_RETURN_IF_ERROR(At(node, JoinClasses(node)));
    }
    for (int node = 0; node < std::ssize(nodes_); ++node) JoinTies(node);

    std::vector<int> devices;
    for (int node = 0; node < std::ssize(nodes_); ++node) {
      devices.push_back(GroupOf(node).allowed->front());
    }
    FollowInputs(devices);
    FollowReaders(devices);
    return devices;
  }

 private:
  struct Group {
    int parent = 0;
    const Devices* allowed = nullptr;
    bool holds_state = false;
    bool pinned = false;
    bool alone = true;
  };

  absl::Status At(int node, const absl::Status& status) const {
    return AtNode(status, nodes_[node].op, nodes_[node].name);
  }

  absl::Status AddGroup(int node, std::span<const int> earlier) {
    Group group{.parent = node, .holds_state = HoldsState(nodes_[node].op, rules_.ops)};
    group.pinned = group.holds_state && node < std::ssize(earlier);
    MUSTER_ASSIGN_OR_RETURN(group.allowed,
                            requests_.Allowed(group.pinned ? rules_.roster[earlier[node]].full_name
                                                           : nodes_[node].device));
    groups_.push_back(group);
    return absl::OkStatus();
  }

  absl::Status FindInputs(int node) {
    for (const std::string& input : nodes_[node].inputs) {
      MUSTER_ASSIGN_OR_RETURN(const Edge edge, Edge::Parse(input));
      const auto source = by_name_.find(edge.node);
      if (source == by_name_.end()) return InvalidArgument("there is no node ", Quote(edge.node));
      if (!edge.control) inputs_[node].push_back({source->second, edge.index});
    }
    return absl::OkStatus();
  }

  Group& GroupOf(int node) {
    while (groups_[node].parent != node) {
      node = groups_[node].parent = groups_[groups_[node].parent].parent;
    }
    return groups_[node];
  }

  static void Join(Group& kept, Group& joining, const Devices* allowed) {
    if (&kept == &joining) return;
    joining.parent = kept.parent;
    kept.allowed = allowed;
    kept.holds_state |= joining.holds_state;
    kept.pinned |= joining.pinned;
    kept.alone = false;
  }

  absl::Status JoinClasses(int node) {
    constexpr std::string_view kPrefix = "loc:@";
    const auto attr = nodes_[node].attrs.find("_class");
    if (attr == nodes_[node].attrs.end() || attr->second.As<std::vector<Attr>>() == nullptr) {
      return absl::OkStatus();
    }
    for (const Attr& item : *attr->second.As<std::vector<Attr>>()) {
      const auto* const text = item.As<std::string>();
      if (text == nullptr || !text->starts_with(kPrefix)) continue;
      const auto found = by_name_.find(std::string_view(*text).substr(kPrefix.size()));
      if (found == by_name_.end()) continue;
      Group& leader = GroupOf(found->second);
      Group& follower = GroupOf(node);
      if (const Devices* const common = requests_.Common(leader.allowed, follower.allowed)) {
        Join(leader, follower, common);
      } else if (!rules_.soft) {
        return InvalidArgument("the node must be beside ", Quote(found->first), " on ",
                               rules_.roster[leader.allowed->front()].full_name, ", but is on ",
                               rules_.roster[follower.allowed->front()].full_name);
      } else if (!leader.pinned || !follower.pinned) {
        Join(leader, follower, follower.pinned ? follower.allowed : leader.allowed);
      }
    }
    return absl::OkStatus();
  }

  Tie TieOf(int reader, int input) const {
    const Port port = inputs_[reader][input];
    const Node& source = nodes_[port.node];
    if (GivesReference(source.op, rules_.ops)) {
      const InputSet references = rules_.ops.TraitsOf(nodes_[reader].op).reference_inputs;
      return references.Contains(input, static_cast<int>(inputs_[reader].size())) ? Tie::kResource
                                                                                  : Tie::kNone;
    }
    if (PassesOn(source.op, port.output)) {
      const auto type = source.attrs.find("T");
      const DType* const dtype = type == source.attrs.end() ? nullptr : type->second.As<DType>();
      return dtype != nullptr && *dtype == DType::kResource ? Tie::kResource : Tie::kNone;
    }
    return port.output == 0 ? TieMadeBy(source.op, rules_.ops) : Tie::kNone;
  }

  bool HandsOn(int node) const {
    return RunsFunctions(nodes_[node].attrs) || rules_.ops.Find(nodes_[node].op) == nullptr;
  }

  void JoinTies(int node) {
    for (int input = 0; input < std::ssize(inputs_[node]); ++input) {
      const Tie tie = TieOf(node, input);
      if (tie == Tie::kNone || (tie == Tie::kResource && HandsOn(node))) continue;
      Group& source = GroupOf(inputs_[node][input].node);
      Group& reader = GroupOf(node);
      if (const Devices* const common = requests_.Common(source.allowed, reader.allowed)) {
        Join(source, reader, common);
      } else if (!source.holds_state || !reader.holds_state) {
        Join(source, reader, reader.holds_state ? reader.allowed : source.allowed);
      }
    }
  }

  bool MayMove(int node, int device) {
    const Group& group = GroupOf(node);
    return group.alone && Has(*group.allowed, device);
  }

  // Spares sending a tensor only for its shape, and forwarding each op of a function to its state.
  void FollowInputs(std::vector<int>& devices) {
    for (int node = 0; node < std::ssize(nodes_); ++node) {
      const std::string& op = nodes_[node].op;
      const bool reads_shape = op == "Shape" || op == "Size" || op == "Rank";
      for (int input = 0; input < std::ssize(inputs_[node]); ++input) {
        if (!reads_shape && TieOf(node, input) != Tie::kResource) continue;
        const int device = devices[inputs_[node][input].node];
        if (MayMove(node, device) && !groups_[node].holds_state) devices[node] = device;
        break;
      }
    }
  }

  // A constant goes to its readers, if they are all on one device.
  void FollowReaders(std::vector<int>& devices) {
    constexpr int kUnread = -1;
    constexpr int kSeveral = -2;
    std::vector<int> read_on(nodes_.size(), kUnread);
    for (int node = 0; node < std::ssize(nodes_); ++node) {
      for (const Port input : inputs_[node]) {
        int& device = read_on[input.node];
        device = device == kUnread || device == devices[node] ? devices[node] : kSeveral;
      }
    }
    for (int node = 0; node < std::ssize(nodes_); ++node) {
      if (nodes_[node].op == "Const" && MayMove(node, read_on[node])) devices[node] = read_on[node];
    }
  }

  const std::span<const Node> nodes_;
  const PlacementRules& rules_;
  Requests requests_;
  absl::flat_hash_map<std::string_view, int, std::hash<std::string_view>> by_name_;
  std::vector<std::vector<Port>> inputs_;
  std::vector<Group> groups_;
};

// A node in a function stays as near to its call as its own request allows.
int Nearest(const Devices& allowed, int caller, const Roster& roster) {
  const auto distance = [&](int device) {
    const DeviceName& a = roster[device].name;
    const DeviceName& b = roster[caller].name;
    return (a.job != b.job ? 8 : 0) + (a.task != b.task ? 4 : 0) + (a.type != b.type ? 2 : 0) +
           (a.index != b.index ? 1 : 0);
  };
  return *std::ranges::min_element(allowed, {}, distance);
}

}  // namespace

absl::StatusOr<std::vector<int>> PlaceGraph(std::span<const Node> nodes,
                                            std::span<const int> earlier,
                                            const PlacementRules& rules) {
  return GraphPlacer(nodes, rules).Place(earlier);
}

absl::StatusOr<std::vector<int>> PlaceStep(const FlowGraph& step, const PlacementRules& rules) {
  Requests requests(rules);
  std::vector<int> devices(step.nodes.size());
  std::vector<Tie> ties(step.nodes.size());
  const auto tie_of = [&](Port port) {
    const bool carried = port.output == 0 || PassesOn(step.nodes[port.node].op, port.output);
    return carried ? ties[port.node] : Tie::kNone;
  };
  for (int index = 0; index < std::ssize(step.nodes); ++index) {
    const FlowNode& node = step.nodes[index];
    int& device = devices[index];
    if (node.devices.empty() && !node.inputs.empty()) device = devices[node.inputs[0].node];
    for (const std::string& request : node.devices) {
      const absl::StatusOr<const Devices*> allowed = requests.Allowed(request);
      MUSTER_RETURN_IF_ERROR(AtNode(allowed.status(), node.op, node.name));
      device = Nearest(**allowed, device, rules.roster);
    }
    const Tie strongest = RunsFunctions(node.attrs) ? Tie::kDataset : Tie::kResource;
    Tie followed = Tie::kNone;
    for (const Port input : node.inputs) {
      if (const Tie tie = tie_of(input); tie > followed && tie <= strongest) {
        followed = tie;
        device = devices[input.node];
      }
    }
    const bool passes = PassesOn(node.op, 0) && !node.inputs.empty();
    ties[index] = passes ? tie_of(node.inputs[0]) : TieMadeBy(node.op, rules.ops);
  }
  return devices;
}

}  // namespace muster::cluster::internal
