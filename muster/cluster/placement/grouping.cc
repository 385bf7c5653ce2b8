#include "muster/cluster/placement/grouping.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <numeric>
#include <tuple>
#include <utility>

#include "muster/cluster/placement/op_traits.h"
#include "muster/engine/support/graph_loader.h"

namespace muster::cluster::internal {
namespace {

// Further ops that may wait share their segments, so that grouping stays linear.
constexpr int kMostWaitsApart = 1024;

// Sets of events, each kept once and known by its number. The empty set is 0.
class EventSets {
 public:
  EventSets() { Intern({}); }

  int Of(int event) { return Intern({event}); }
  const std::vector<int>& operator[](int set) const { return *sets_[set]; }

  int Union(int a, int b) {
    if (a == b || b == 0) return a;
    if (a == 0) return b;
    std::vector<int> both;
    std::ranges::set_union(*sets_[a], *sets_[b], std::back_inserter(both));
    return Intern(std::move(both));
  }

 private:
  int Intern(std::vector<int> events) {
    const auto [found, added] = numbers_.emplace(std::move(events), sets_.size());
    if (added) sets_.push_back(&found->first);
    return found->second;
  }

  std::map<std::vector<int>, int> numbers_;
  std::vector<const std::vector<int>*> sets_;
};

// A loop, or a node outside any. It goes by the index of its first node.
struct Unit {
  std::vector<int> followers;
  int unmet = 0;
  bool waits = false;
  int level = 0;
  int events = 0;
};

void GatherLoop(FlowGraph& step, const std::vector<int>& loop, std::vector<int>& devices,
                const PlacementRules& rules) {
  std::map<int, int> counts;
  for (const int node : loop) counts[devices[node]] += PassesOn(step.nodes[node].op, 0) ? 0 : 1;
  const int chosen =
      std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; })->first;
  for (const int index : loop) {
    FlowNode& node = step.nodes[index];
    if (devices[index] != chosen && HoldsState(node.op, rules.ops) &&
        !GivesReference(node.op, rules.ops) && !RunsFunctions(node.attrs)) {
      node.attrs.insert_or_assign(std::string(kHomeAttr), rules.roster[devices[index]].full_name);
    }
    devices[index] = chosen;
  }
}

class Grouper {
 public:
  Grouper(const FlowGraph& step, std::vector<int> devices, std::vector<int> unit_of, StepKind kind)
      : step_(step),
        devices_(std::move(devices)),
        unit_of_(std::move(unit_of)),
        kind_(kind),
        units_(step.nodes.size()),
        next_event_(step.num_arguments) {}

  absl::StatusOr<Grouping> Group(const OpTable& ops) && {
    for (int index = 0; index < std::ssize(step_.nodes); ++index) Connect(index, ops);
    grouping_.group_of.assign(step_.nodes.size(), -1);
    std::vector<int> ready;
    for (int unit = 0; unit < std::ssize(units_); ++unit) {
      if (unit_of_[unit] == unit && units_[unit].unmet == 0) ready.push_back(unit);
    }
    for (size_t next = 0; next < ready.size(); ++next) Visit(ready[next], ready);
    for (int index = 0; index < std::ssize(step_.nodes); ++index) {
      if (units_[unit_of_[index]].unmet > 0) {
        return InvalidArgument("a loop needs its own result, by way of the node ",
                               Quote(step_.nodes[index].name));
      }
      grouping_.group_of[index] = grouping_.group_of[unit_of_[index]];
    }
    return std::move(grouping_);
  }

 private:
  bool IsArgument(int index) const { return step_.nodes[index].op == kArgumentOp; }

  void Connect(int index, const OpTable& ops) {
    const FlowNode& node = step_.nodes[index];
    const int unit = unit_of_[index];
    units_[unit].waits |= !IsArgument(index) && MayWait(node.op, ops);
    const auto follow = [&](int source) {
      if (unit_of_[source] == unit) return;
      units_[unit_of_[source]].followers.push_back(unit);
      ++units_[unit].unmet;
    };
    for (const Port input : node.inputs) follow(input.node);
    for (const int source : node.after) follow(source);
  }

  void Visit(int index, std::vector<int>& ready) {
    Unit& unit = units_[index];
    if (!IsArgument(index)) {
      if (unit.waits && next_event_ < step_.num_arguments + kMostWaitsApart) {
        unit.events = sets_.Union(unit.events, sets_.Of(next_event_++));
      }
      grouping_.group_of[index] = GroupFor(index);
    } else if (kind_.partial) {
      unit.events = sets_.Of(static_cast<int>(*step_.nodes[index].attrs.at("index").As<int64_t>()));
    }
    for (const int follower : unit.followers) {
      Unit& next = units_[follower];
      const bool crosses = !IsArgument(index) && devices_[index] != devices_[follower];
      next.level = std::max(next.level, unit.level + (crosses ? 1 : 0));
      next.events = sets_.Union(next.events, unit.events);
      if (--next.unmet == 0) ready.push_back(follower);
    }
  }

  int GroupFor(int index) {
    const Unit& unit = units_[index];
    const auto [found, added] = numbers_.try_emplace(
        {devices_[index], kind_.traced ? index : unit.level, unit.events}, grouping_.groups.size());
    if (added) {
      const std::vector<int>& events = sets_[unit.events];
      grouping_.groups.push_back(
          {devices_[index],
           {events.begin(), std::ranges::lower_bound(events, step_.num_arguments)}});
    }
    return found->second;
  }

  const FlowGraph& step_;
  const std::vector<int> devices_;
  const std::vector<int> unit_of_;
  const StepKind kind_;
  std::vector<Unit> units_;
  EventSets sets_;
  int next_event_;  // Those below the number of arguments are feeds.
  std::map<std::tuple<int, int, int>, int> numbers_;
  Grouping grouping_;
};

}  // namespace

absl::StatusOr<Grouping> GroupNodes(FlowGraph& step, std::vector<int> devices, StepKind kind,
                                    const PlacementRules& rules) {
  std::vector<int> unit_of(step.nodes.size());
  std::iota(unit_of.begin(), unit_of.end(), 0);
  MUSTER_ASSIGN_OR_RETURN(const std::vector<std::vector<int>> loops, FindLoops(step));
  for (const std::vector<int>& loop : loops) {
    GatherLoop(step, loop, devices, rules);
    for (const int node : loop) unit_of[node] = loop.front();
  }
  return Grouper(step, std::move(devices), std::move(unit_of), kind).Group(rules.ops);
}

}  // namespace muster::cluster::internal
