#include "muster/executors/passes/recipe.h"

#include <algorithm>
#include <utility>

#include "muster/base/support/ownership.h"

namespace muster::internal {

Recipe::~Recipe() {
  for (RecipePointer& input : inputs) ReleaseIteratively(std::move(input));
}

Demand::~Demand() {
  for (DemandPointer& demand : upstream) ReleaseIteratively(std::move(demand));
}

DemandPointer JoinDemands(std::vector<DemandPointer> demands) {
  std::erase(demands, nullptr);
  demands.erase(std::unique(demands.begin(), demands.end()), demands.end());
  if (demands.size() <= 1) return demands.empty() ? nullptr : demands[0];
  auto joined = std::make_shared<Demand>();
  joined->upstream = std::move(demands);
  return joined;
}

}  // namespace muster::internal
