#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "muster/executors/internal/client_count.h"
#include "muster/executors/layers.h"
#include "muster/executors/passes/recipe.h"

namespace muster::internal {

// What the passes of one executor share. It outlives the executor while one of them runs.
struct PassContext {
  FederatingOptions options;
  std::unique_ptr<ClientCount> clients;
  std::shared_ptr<PassRunner> runner;
  std::mutex mutex;  // Guards recipes and demands.
};

// Groups sinks into passes, by their structure and never by timing. A sink's level is one more than
// the highest of the sinks that it waits for. The demanded sinks of a level share a pass, with
// every other live sink that shares an unrun recipe with them and waits for nothing more. Safe on
// any thread.
class Planner {
 public:
  Planner(FederatingOptions options, std::unique_ptr<ClientCount> clients,
          std::shared_ptr<PassRunner> runner);

  const PassContext& context() const { return *context_; }

  DemandPointer AddSink(PendingSink sink, DemandPointer upstream);

  // Defines the result of every sink in the demand. Nothing runs until someone waits.
  void Plan(const DemandPointer& demand);

  // The member of a recipe that is the same at every client; otherwise null.
  CellPointer SameMember(const Recipe& recipe) const;

 private:
  void AddSharers(std::vector<DemandPointer>& pass);

  const std::shared_ptr<PassContext> context_;
  std::vector<std::weak_ptr<Demand>> unplanned_;  // In order of creation.
};

}  // namespace muster::internal
