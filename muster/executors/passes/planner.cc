#include "muster/executors/passes/planner.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "muster/executors/passes/planned_pass.h"
#include "muster/executors/passes/post_order.h"

namespace muster::internal {
namespace {

std::vector<RecipePointer> WorkOf(const Demand& demand) {
  std::vector<RecipePointer> work = PostOrder({demand.sink->recipe}, &Recipe::inputs);
  std::erase_if(work, [](const RecipePointer& recipe) { return !recipe->is_work(); });
  return work;
}

// For each demand that the roots reach, how many passes must run before its value exists.
absl::flat_hash_map<const Demand*, size_t> FindLevels(const std::vector<DemandPointer>& in_order) {
  absl::flat_hash_map<const Demand*, size_t> levels;
  for (const DemandPointer& demand : in_order) {
    size_t level = 0;
    for (const DemandPointer& before : demand->upstream)
      level = std::max(level, levels[before.get()]);
    levels[demand.get()] = level + (demand->sink ? 1 : 0);
  }
  return levels;
}

}  // namespace

Planner::Planner(FederatingOptions options, std::unique_ptr<ClientCount> clients,
                 std::shared_ptr<PassRunner> runner)
    : context_(std::make_shared<PassContext>()) {
  context_->options = std::move(options);
  context_->clients = std::move(clients);
  context_->runner = std::move(runner);
}

DemandPointer Planner::AddSink(PendingSink sink, DemandPointer upstream) {
  auto demand = std::make_shared<Demand>();
  demand->sink = std::make_unique<PendingSink>(std::move(sink));
  if (upstream) demand->upstream.push_back(std::move(upstream));
  const std::lock_guard lock(context_->mutex);
  // Sinks whose handles are gone are swept out whenever the list would have to grow.
  if (unplanned_.size() == unplanned_.capacity()) {
    std::erase_if(unplanned_, [](const auto& weak) { return weak.expired(); });
    unplanned_.reserve(2 * unplanned_.size());  // So that sweeps stay rare, however few they drop.
  }
  unplanned_.push_back(demand);
  return demand;
}

CellPointer Planner::SameMember(const Recipe& recipe) const {
  const std::lock_guard lock(context_->mutex);
  return recipe.kind == ClientStep::Kind::kSame ? recipe.operands[0] : nullptr;
}

void Planner::Plan(const DemandPointer& demand) {
  if (!demand) return;
  const std::lock_guard lock(context_->mutex);
  const std::vector<DemandPointer> demanded = PostOrder({demand}, &Demand::upstream);
  const auto levels = FindLevels(demanded);
  std::vector<std::vector<DemandPointer>> passes(levels.at(demand.get()));
  for (const DemandPointer& each : demanded) {
    if (each->sink) passes[levels.at(each.get()) - 1].push_back(each);
  }
  std::erase_if(unplanned_, [&](const std::weak_ptr<Demand>& weak) {
    const DemandPointer other = weak.lock();
    return !other || !other->sink || levels.contains(other.get());
  });

  for (std::vector<DemandPointer>& pass : passes) {
    if (!unplanned_.empty()) AddSharers(pass);
    std::vector<PendingSink> sinks;
    for (const DemandPointer& each : pass) {
      sinks.push_back(std::move(*std::exchange(each->sink, nullptr)));
      each->upstream.clear();
    }
    DefinePass(context_, std::move(sinks));
  }
  for (const DemandPointer& each : demanded) each->upstream.clear();
}

// Adds the sinks that nobody has asked for yet, but that read work which this pass does anyway. If
// they ran later, that work would have to be kept or done again.
void Planner::AddSharers(std::vector<DemandPointer>& pass) {
  absl::flat_hash_set<RecipePointer> work;
  for (const DemandPointer& each : pass) {
    for (RecipePointer& recipe : WorkOf(*each)) work.insert(std::move(recipe));
  }
  std::vector<DemandPointer> others;
  for (const std::weak_ptr<Demand>& weak : unplanned_) {
    if (DemandPointer other = weak.lock(); other && other->sink) others.push_back(std::move(other));
  }
  const auto levels = FindLevels(PostOrder(others, &Demand::upstream));
  for (const DemandPointer& other : others) {
    const auto is_shared = [&](const RecipePointer& recipe) { return work.contains(recipe); };
    if (levels.at(other.get()) == 1 && std::ranges::any_of(WorkOf(*other), is_shared)) {
      pass.push_back(other);
    }
  }
}

}  // namespace muster::internal
