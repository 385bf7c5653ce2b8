#include "muster/engine/support/device.h"

#include "muster/engine/support/engine.h"
#include "muster/engine/support/offload.h"

namespace muster::internal {

absl::StatusOr<std::vector<Tensor>> RunDeviceCall(Engine& engine, DeviceCall call,
                                                  const CancelToken& cancel, RunSite site) {
  if (call.depth < 0) return InvalidArgument("a call cannot be at depth ", call.depth);
  MUSTER_ASSIGN_OR_RETURN(const std::shared_ptr<const Plan> plan, engine.Compile(call.function));
  RunContext run(engine, cancel, call.key, site);
  run.depth = call.depth;
  run.node = call.function.digest().low;  // Nodes of different functions may have one name.
  std::vector<Tensor> results(plan->num_results());
  const OffloadScope offload(run);
  MUSTER_RETURN_IF_ERROR(plan->Run(run, call.arguments, results));
  MUSTER_RETURN_IF_ERROR(offload.Finish(results));
  return results;
}

}  // namespace muster::internal
