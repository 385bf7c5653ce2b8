#include "muster/gpu/compiler/schedule.h"

#include <algorithm>
#include <map>

namespace muster::gpu {
namespace {

// OpenCL promises room for 64 of our arguments, and a long kernel runs out of registers.
constexpr size_t kMostArguments = 48;
constexpr int kMostKernelStatements = 600;

// How many of the latest kernels a node tries to join, besides the one that makes its last source.
constexpr int kRecentKernels = 8;

// For each node that replaces an input, that input.
using Updates = std::map<NodeId, NodeId>;

// For each computed node, those that should come before it.
using Predecessors = std::map<NodeId, std::vector<NodeId>>;

Updates FindUpdates(const Program& program, const FusedProgram& fused) {
  Updates updates;
  for (size_t number = 0; number < fused.nodes.size(); ++number) {
    const std::optional<int> output = fused.nodes[number].output;
    if (!output) continue;
    if (const auto input = program.outputs()[*output].replaced_input) {
      updates[static_cast<NodeId>(number)] = *input;
    }
  }
  return updates;
}

// A node needs its sources. An update also prefers to follow the other readers of its input, so
// that it can be written in place.
Predecessors FindPredecessors(const FusedProgram& fused, const Updates& updates) {
  Predecessors before;
  std::map<NodeId, std::vector<NodeId>> readers;
  for (size_t number = 0; number < fused.nodes.size(); ++number) {
    const auto id = static_cast<NodeId>(number);
    if (!fused[id].stored || fused[id].given()) continue;
    std::vector<NodeId>& needed = before[id];
    for (const NodeId source : fused[id].sources) {
      if (fused[source].given()) {
        readers[source].push_back(id);
      } else {
        needed.push_back(source);
      }
    }
  }
  for (const auto& [update, input] : updates) {
    for (const NodeId reader : readers[input]) {
      if (reader != update) before[update].push_back(reader);
    }
  }
  return before;
}

// The program's own order, except that nodes wait for their predecessors.
std::vector<NodeId> SortNodes(const Predecessors& before) {
  std::map<NodeId, std::vector<NodeId>> after;
  std::map<NodeId, size_t> awaited;
  std::set<NodeId> ready;
  for (const auto& [id, others] : before) {
    awaited[id] = others.size();
    if (others.empty()) ready.insert(id);
    for (const NodeId other : others) after[other].push_back(id);
  }
  std::vector<NodeId> order;
  while (!awaited.empty()) {
    // Updates can wait for each other, as in a swap. The first node that is left has all its
    // sources, since they are earlier nodes.
    const NodeId id = ready.empty() ? awaited.begin()->first : *ready.begin();
    ready.erase(id);
    awaited.erase(id);
    order.push_back(id);
    for (const NodeId next : after[id]) {
      const auto found = awaited.find(next);
      if (found != awaited.end() && --found->second == 0) ready.insert(next);
    }
  }
  return order;
}

bool StandsAlone(const Node& node) {
  return node.primitive == Primitive::kProduct || node.primitive == Primitive::kScatter;
}

Domain DomainOf(const FusedProgram& fused, NodeId id) {
  const Node& node = fused[id];
  if (node.primitive != Primitive::kReduce) return {node.size()};
  const Shape& shape = fused[node.operands[0]].shape;
  return {shape[0], shape[1], shape[2]};
}

// Whether one kernel for both saves memory traffic. Scalars are worth joining for the launch alone.
bool AreRelated(const FusedProgram& fused, NodeId member, NodeId id) {
  const auto is_shared_source = [&](NodeId source) {
    return source == member ||
           (fused[source].size() > 1 && std::ranges::binary_search(fused[member].sources, source));
  };
  return fused[id].size() == 1 || std::ranges::any_of(fused[id].sources, is_shared_source);
}

// Adds the node to the group if one kernel can compute them all, and gains by that.
bool TryToJoin(const FusedProgram& fused, NodeId id, KernelGroup& group) {
  const Node& first = fused[group.members.front()];
  if (StandsAlone(first) || first.per_client != fused[id].per_client) return false;

  KernelGroup joined = group;
  Domain other = DomainOf(fused, id);
  if (other.length > 1 && joined.domain.length == 1) std::swap(other, joined.domain);
  const bool fits = other.length > 1 ? other == joined.domain
                                     : other.size() == joined.domain.rows() ||
                                           other.size() == joined.domain.size();
  if (!fits) return false;

  int statements = fused[id].statements;
  bool related = false;
  for (const NodeId member : group.members) {
    statements += fused[member].statements;
    related = related || AreRelated(fused, member, id);
  }
  if (!related || statements > kMostKernelStatements) return false;

  joined.members.push_back(id);
  const std::optional<GeneratedKernel> kernel = GenerateKernel(fused, joined);
  if (!kernel || kernel->arguments.size() > kMostArguments) return false;
  group = std::move(joined);
  return true;
}

// Each node joins a group that is no earlier than those of its predecessors, or starts a new one.
// So the groups are in an order in which they can run.
std::vector<KernelGroup> GroupNodes(const FusedProgram& fused, const Predecessors& before) {
  std::vector<KernelGroup> groups;
  std::map<NodeId, int> group_of;
  for (const NodeId id : SortNodes(before)) {
    int place = 0;
    for (const NodeId other : before.at(id)) {
      if (const auto found = group_of.find(other); found != group_of.end()) {
        place = std::max(place, found->second);
      }
    }
    const int count = static_cast<int>(groups.size());
    if (StandsAlone(fused[id])) place = count;
    while (place < count && !TryToJoin(fused, id, groups[place])) {
      place = std::max(place + 1, count - kRecentKernels);
    }
    if (place == count) groups.push_back({DomainOf(fused, id), {id}});
    group_of[id] = place;
  }
  return groups;
}

std::vector<ScheduledStep> MakeSteps(const FusedProgram& fused,
                                     const std::vector<KernelGroup>& groups,
                                     const std::set<NodeId>& unwritten) {
  std::vector<ScheduledStep> steps;
  for (const KernelGroup& group : groups) {
    const NodeId first = group.members.front();
    const FusedNode& node = fused[first];
    std::vector<NodeId> written = group.members;
    std::erase_if(written, [&](NodeId id) { return unwritten.contains(id); });
    if (written.empty()) continue;
    const auto add_kernel = [&](const GeneratedKernel& kernel) {
      steps.push_back({kernel, written, kernel.loaded});
    };
    if (node.primitive == Primitive::kProduct) {
      steps.push_back({std::nullopt, written, {node.sources.begin(), node.sources.end()}});
    } else {
      add_kernel(*GenerateKernel(fused, group, unwritten));
      if (node.primitive == Primitive::kScatter) add_kernel(GenerateScatter(fused, first));
    }
  }
  return steps;
}

// The members that are no outputs, and that no step loads. They need only registers.
std::set<NodeId> FindUnread(const FusedProgram& fused, const std::vector<ScheduledStep>& steps) {
  std::set<NodeId> unread;
  for (const ScheduledStep& step : steps) {
    for (const NodeId id : step.written) {
      if (!fused[id].output) unread.insert(id);
    }
    for (const NodeId id : step.loaded) unread.erase(id);
  }
  return unread;
}

std::set<NodeId> FindLateUpdates(const std::vector<ScheduledStep>& steps, const Updates& updates) {
  std::map<NodeId, size_t> last_load;
  for (size_t place = 0; place < steps.size(); ++place) {
    for (const NodeId id : steps[place].loaded) last_load[id] = place;
  }
  std::set<NodeId> late;
  for (size_t place = 0; place < steps.size(); ++place) {
    const std::optional<GeneratedKernel>& kernel = steps[place].kernel;
    for (const NodeId id : steps[place].written) {
      const auto update = updates.find(id);
      if (update == updates.end()) continue;
      const auto load = last_load.find(update->second);
      if (load == last_load.end() || load->second < place) continue;
      if (load->second > place || !kernel || !kernel->overwritable.contains(*update))
        late.insert(id);
    }
  }
  return late;
}

}  // namespace

Schedule MakeSchedule(const Program& program, const FusedProgram& fused) {
  const Updates updates = FindUpdates(program, fused);
  const std::vector<KernelGroup> groups = GroupNodes(fused, FindPredecessors(fused, updates));
  Schedule schedule;
  schedule.steps = MakeSteps(fused, groups, FindUnread(fused, MakeSteps(fused, groups, {})));
  schedule.late_updates = FindLateUpdates(schedule.steps, updates);
  return schedule;
}

}  // namespace muster::gpu
