#pragma once

#include <memory>
#include <vector>

#include "muster/executors/federating/step_runner.h"
#include "muster/executors/layers.h"
#include "muster/executors/support/passes/pass.h"

namespace muster::internal {

// What this process runs its clients with.
struct ClientRuntime {
  // This process's versions of these inputs.
  absl::StatusOr<InputVersions> Identify(std::vector<Value> inputs,
                                         const CancelToken& cancel) const;

  // How many parts of a pass it runs at once. A device takes one group of clients at a time.
  int threads() const { return device ? 1 : options.scheduler->threads(); }

  std::shared_ptr<DirectCaller> caller;
  bool calls_block = false;  // If so, the clients run on the blocking pool.
  FederatingOptions options;
  std::shared_ptr<Accelerator> device;  // If not null, the clients run on it in groups.
  std::shared_ptr<MemberCache> cache = std::make_shared<MemberCache>(kMemberCacheBytes);
};

// Runs all the clients of the pass's range on the runtime's scheduler.
Pending<PassResult> RunLocalPass(std::shared_ptr<const ClientRuntime> runtime, Pass pass,
                                 const CancelToken& cancel);

}  // namespace muster::internal
