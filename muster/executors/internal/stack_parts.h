// What the local factory and the worker-pool factory have in common.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "muster/executors/factory.h"
#include "muster/executors/layers.h"
#include "muster/executors/support/passes/pass.h"

namespace muster::internal {

// The executors of this process, which all stacks of one factory share.
struct StackParts {
  // Fails with INVALID_ARGUMENT for an option out of range.
  static absl::StatusOr<StackParts> Make(LocalOptions options);

  // Its stacks are lambda over federating, with the runner that is made for their number of
  // clients.
  using RunnerFunction = std::function<std::shared_ptr<PassRunner>(int64_t num_clients)>;
  std::shared_ptr<ExecutorFactory> MakeFactory(RunnerFunction make_runner) const;

  std::shared_ptr<Executor> server;
  std::shared_ptr<Executor> clients;
  FederatingOptions federating;  // Without the number of clients.
  std::optional<int64_t> fixed_clients;
  std::string device_name;
};

// Adds the steps of a later pass, or of another range of one.
void AddDeviceUse(const DeviceUse& more, DeviceUse& total);

}  // namespace muster::internal
