#include "muster/cluster/placement/partition.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "muster/cluster/placement/grouping.h"
#include "muster/engine/support/graph_loader.h"
#include "muster/engine/support/node_scope.h"

namespace muster::cluster::internal {
namespace {

// Stands for a node's having run, where an output's index would.
constexpr int kRan = -1;

// A constant up to this size is repeated in each segment of its device that reads it, to be folded.
constexpr size_t kLargestRepeatedConstant = 4 << 10;

class NodeIndex {
 public:
  explicit NodeIndex(const Graph& graph) {
    for (const Node& node : graph.nodes()) nodes_.emplace(node.name, &node);
  }

  absl::StatusOr<const Node*> Find(const std::string& name, std::string_view role) const {
    MUSTER_ASSIGN_OR_RETURN(const Edge edge, Edge::Parse(name));
    const auto found = nodes_.find(edge.node);
    if (found != nodes_.end()) return found->second;
    return NotFound("the ", role, " ", Quote(name), " is not in the graph");
  }

 private:
  absl::flat_hash_map<std::string_view, const Node*, std::hash<std::string_view>> nodes_;
};

DType PlaceholderType(const Node& node) {
  const auto attr = node.attrs.find("dtype");
  if (!node.op.starts_with("Placeholder") || attr == node.attrs.end()) return DType::kInvalid;
  return attr->second.As<DType>() != nullptr ? *attr->second.As<DType>() : DType::kInvalid;
}

void AddCallees(const Attr& attr, std::vector<std::string_view>& names) {
  if (const auto* const function = attr.As<FunctionName>()) names.push_back(function->name);
  if (const auto* const list = attr.As<std::vector<Attr>>()) {
    for (const Attr& item : *list) AddCallees(item, names);
  }
}

// The functions that these nodes can reach.
std::vector<GraphFunction> LibraryFor(const std::vector<Node>& nodes, const Graph& graph) {
  if (graph.functions().empty()) return {};
  std::vector<std::string_view> names;
  const auto visit = [&](const std::vector<Node>& callers) {
    for (const Node& node : callers) {
      names.push_back(node.op);
      for (const auto& [name, attr] : node.attrs) AddCallees(attr, names);
    }
  };
  visit(nodes);
  std::set<const GraphFunction*> seen = {nullptr};
  std::vector<GraphFunction> library;
  for (size_t next = 0; next < names.size(); ++next) {
    const GraphFunction* const function = graph.FindFunction(names[next]);
    if (!seen.insert(function).second) continue;
    library.push_back(*function);
    visit(function->nodes);
  }
  return library;
}

template <typename T>
void AddOnce(std::vector<T>& items, T item) {
  if (std::ranges::find(items, item) == items.end()) items.push_back(item);
}

// Writes each group as a segment, with a wire for each edge that leaves it.
class SegmentWriter {
 public:
  SegmentWriter(const FlowGraph& step, const Grouping& grouping, StepKind kind,
                const Roster& roster)
      : step_(step),
        grouping_(grouping),
        kind_(kind),
        roster_(roster),
        drafts_(grouping.groups.size()),
        next_wire_(kFirstFeedWire + step.num_arguments) {
    partition_.layout.readers.resize(next_wire_);
    // A node that makes state comes before those that borrow its name, and so keeps it.
    for (const FlowNode& node : step.nodes) {
      names_.push_back(node.op == kArgumentOp ? "" : UniqueName(node.name));
    }
  }

  Partition Write(const Graph& graph) && {
    for (int index = 0; index < std::ssize(step_.nodes); ++index) {
      if (GroupOf(index) >= 0) AddNode(index);
    }
    for (const int effect : step_.effects) {
      if (GroupOf(effect) >= 0)
        drafts_[GroupOf(effect)].segment.cut.targets.push_back(names_[effect]);
    }
    for (const Port result : step_.results) AddFetch(result);
    const bool has_branches = std::ranges::any_of(step_.nodes, [](const FlowNode& node) {
      return node.op == "Switch" || node.op == "_SwitchN";
    });
    for (int group = 0; group < std::ssize(drafts_); ++group) Finish(group, graph, has_branches);
    for (const auto& [member, part] : partition_.parts) partition_.layout.members.push_back(member);
    return std::move(partition_);
  }

 private:
  struct Draft {
    Segment segment;
    std::vector<Node> nodes;
    std::map<Port, std::string> imported;
    std::vector<std::string> traced;
  };

  int GroupOf(int node) const { return grouping_.group_of[node]; }
  const Roster::Entry& DeviceOf(int group) const { return roster_[grouping_.groups[group].device]; }

  std::string UniqueName(const std::string& wanted) {
    std::string name = wanted;
    while (!taken_.insert(name).second) name = Concat(wanted, "/_", taken_.size() + ++clashes_);
    return name;
  }

  Wire FeedWire(int argument) const {
    return kFirstFeedWire + *step_.nodes[argument].attrs.at("index").As<int64_t>();
  }

  void AddNode(int index) {
    const FlowNode& source = step_.nodes[index];
    const int group = GroupOf(index);
    Node node{.name = names_[index], .op = source.op, .attrs = source.attrs};
    for (const Port input : source.inputs) node.inputs.push_back(Read(input, group));
    for (const int earlier : source.after)
      node.inputs.push_back("^" + Read({earlier, kRan}, group));
    drafts_[group].nodes.push_back(std::move(node));
    if (kind_.traced) drafts_[group].traced.push_back(source.name);
  }

  std::string NameOf(Port port) const {
    return port.output <= 0 ? names_[port.node] : Concat(names_[port.node], ":", port.output);
  }

  bool IsRepeated(int index, int group) const {
    const FlowNode& node = step_.nodes[index];
    return !kind_.traced && node.constant() != nullptr && node.after.empty() &&
           &DeviceOf(GroupOf(index)) == &DeviceOf(group) &&
           node.constant()->MemorySize() <= kLargestRepeatedConstant;
  }

  // The name under which a group reads the port.
  std::string Read(Port port, int group) {
    const int source = GroupOf(port.node);
    if (source == group) return NameOf(port);
    const bool repeated = source >= 0 && IsRepeated(port.node, group);
    if (source < 0 || repeated) port.output = 0;
    Draft& draft = drafts_[group];
    const auto [found, added] = draft.imported.try_emplace(port);
    if (!added) return found->second;

    if (repeated) {
      draft.nodes.push_back(
          {.name = names_[port.node], .op = "Const", .attrs = step_.nodes[port.node].attrs});
      return found->second = names_[port.node];
    }
    if (source < 0) return found->second = ReadFromDriver(FeedWire(port.node), group);
    Segment::Output& output = Export(port);
    output.leaves_device |= &DeviceOf(source) != &DeviceOf(group);
    if (DeviceOf(source).member != DeviceOf(group).member) {
      AddOnce<int64_t>(output.members, DeviceOf(group).member);
    }
    return found->second = AddInput(output.wire, group);
  }

  std::string ReadFromDriver(Wire wire, int group) {
    AddOnce<int64_t>(partition_.layout.readers[wire], DeviceOf(group).member);
    return AddInput(wire, group);
  }

  std::string AddInput(Wire wire, int group) {
    Segment& segment = drafts_[group].segment;
    segment.inputs.push_back(wire);
    return segment.cut.feeds.emplace_back(UniqueName(Concat("_wire_", wire)));
  }

  Segment::Output& Export(Port port) {
    Draft& draft = drafts_[GroupOf(port.node)];
    const auto [found, added] = exported_.try_emplace(port, draft.segment.outputs.size());
    if (added) {
      std::string name = NameOf(port);
      if (port.output == kRan) {
        // On a branch that is not taken, this is missing just as the node is.
        draft.nodes.push_back({.name = UniqueName("_ran"),
                               .op = "Const",
                               .inputs = {"^" + name},
                               .attrs = {{"value", ran_}}});
        name = draft.nodes.back().name;
      }
      draft.segment.cut.fetches.push_back(std::move(name));
      draft.segment.outputs.push_back({.wire = next_wire_++});
    }
    return draft.segment.outputs[found->second];
  }

  void AddFetch(Port port) {
    Layout::Fetch& fetch = partition_.layout.fetches.emplace_back();
    if (GroupOf(port.node) < 0) {
      fetch.wire = FeedWire(port.node);
      fetch.feeds = {static_cast<int>(fetch.wire - kFirstFeedWire)};
      return;
    }
    Segment::Output& output = Export(port);
    output.leaves_device = true;
    AddOnce<int64_t>(output.members, kMaster);
    fetch = {output.wire, grouping_.groups[GroupOf(port.node)].feeds};
  }

  void Finish(int group, const Graph& graph, bool has_branches) {
    Draft& draft = drafts_[group];
    Segment& segment = draft.segment;
    // All that it had were constants, which their readers repeat.
    if (segment.outputs.empty() && segment.cut.targets.empty()) return;
    if (segment.inputs.empty()) ReadFromDriver(kStartWire, group);
    const Roster::Entry& device = DeviceOf(group);
    segment.device = device.number;
    std::vector<GraphFunction> library = LibraryFor(draft.nodes, graph);
    segment.graph = Graph(std::move(draft.nodes), std::move(library), graph.producer());

    Part& part = partition_.parts[device.member];
    part.has_branches = has_branches;
    part.traced = kind_.traced;
    part.segments.push_back(std::move(segment));
    if (kind_.traced) {
      partition_.layout.traced[device.member].push_back(
          {device.full_name, std::move(draft.traced)});
    }
  }

  const FlowGraph& step_;
  const Grouping& grouping_;
  const StepKind kind_;
  const Roster& roster_;
  const Attr ran_ = Tensor::Scalar(true);
  absl::flat_hash_set<std::string> taken_;
  size_t clashes_ = 0;
  std::vector<std::string> names_;  // For each node.
  std::vector<Draft> drafts_;
  std::map<Port, size_t> exported_;  // Where each is among its segment's outputs.
  Wire next_wire_;
  Partition partition_;
};

}  // namespace

absl::StatusOr<Partition> PartitionStep(const Graph& placed, const GraphCut& cut, StepKind kind,
                                        const PlacementRules& rules) {
  std::vector<DType> feed_dtypes;
  const NodeIndex index(placed);
  for (const std::string& feed : cut.feeds) {
    MUSTER_ASSIGN_OR_RETURN(const Node* const node, index.Find(feed, "feed"));
    feed_dtypes.push_back(PlaceholderType(*node));
  }
  for (const std::string& name : cut.fetches) {
    MUSTER_RETURN_IF_ERROR(index.Find(name, "fetch").status());
  }
  for (const std::string& name : cut.targets) {
    MUSTER_RETURN_IF_ERROR(index.Find(name, "target").status());
  }
  MUSTER_ASSIGN_OR_RETURN(FlowGraph step, ImportGraph(placed, cut, rules.ops));
  MUSTER_RETURN_IF_ERROR(Lower(step, rules.ops));

  MUSTER_ASSIGN_OR_RETURN(std::vector<int> devices, PlaceStep(step, rules));
  MUSTER_ASSIGN_OR_RETURN(const Grouping grouping,
                          GroupNodes(step, std::move(devices), kind, rules));
  Partition partition = SegmentWriter(step, grouping, kind, rules.roster).Write(placed);
  partition.layout.feed_dtypes = std::move(feed_dtypes);
  return partition;
}

}  // namespace muster::cluster::internal
