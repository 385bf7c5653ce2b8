// Client-placed values before they run, and the sinks that will consume them.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "muster/executors/internal/cell.h"
#include "muster/executors/support/backlog.h"
#include "muster/executors/support/passes/pass.h"

namespace muster::internal {

struct Recipe;
struct Demand;
using RecipePointer = std::shared_ptr<Recipe>;
using DemandPointer = std::shared_ptr<Demand>;

// How each client will make its member: a ClientStep whose operands may not exist yet. Once its
// members have been kept it becomes a kGiven step, so it is read and written under the planner's
// lock.
struct Recipe {
  ~Recipe();

  // Whether it calls a function, and does not just hand members on.
  bool is_work() const {
    return kind == ClientStep::Kind::kEval || kind == ClientStep::Kind::kMap ||
           kind == ClientStep::Kind::kSelect;
  }

  ClientStep::Kind kind = ClientStep::Kind::kZip;
  std::vector<RecipePointer> inputs;
  std::vector<CellPointer> operands;
  Names names;
  RandomKey key;
  bool unreported_broadcast = false;
  std::weak_ptr<Cell> last_pass;  // The latest pass that was defined with this recipe in it.
  // The most passes whose work this recipe's members come from, one after another, its own
  // included. It is set when the recipe is first put in a pass, and stays when its members are
  // kept.
  std::optional<int64_t> generation;
  Digest cache_id;  // See ClientStep.
  BacklogEntry entry;
};

// A sink that has no pass yet.
struct PendingSink {
  // A kOrdered sink has a last operand, the result of IsMergeSound. If true, it becomes a kTree.
  Sink::Kind kind = Sink::Kind::kCollect;
  RecipePointer recipe;
  std::vector<CellPointer> operands;
  RandomKey key;
  CellPointer result = Cell::Undefined();
};

// What must be planned before a value can be computed: a graph of the sinks upstream of it, where
// null means none. A value keeps its demand alive, and so its sinks. Planning empties the demands
// that it meets, so a chain of finished rounds holds no memory.
struct Demand {
  ~Demand();

  std::vector<DemandPointer> upstream;
  std::unique_ptr<PendingSink> sink;  // Null if this only joins others.
};

// The demand of a value that is made from others.
DemandPointer JoinDemands(std::vector<DemandPointer> demands);

}  // namespace muster::internal
