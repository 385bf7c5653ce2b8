#include "tests/kernels/watched_ops.h"

#include <utility>

namespace muster::testing {

std::shared_ptr<const OpTable> Watched(const OpTable& ops, OpWatcher watcher) {
  const auto shared = std::make_shared<const OpWatcher>(std::move(watcher));
  auto watched = std::make_shared<OpTable>(ops);
  for (const std::string& name : ops.Names()) {
    Op op = *ops.Find(name);
    op.factory = [name, shared, factory = op.factory](NodeInfo& node) -> absl::StatusOr<Kernel> {
      if (shared->on_load) shared->on_load(name);
      MUSTER_ASSIGN_OR_RETURN(Kernel kernel, factory(node));
      return [name, shared, kernel = std::move(kernel)](KernelContext& context) {
        absl::Status status = kernel(context);
        if (status.ok() && shared->on_success) shared->on_success(name);
        return status;
      };
    };
    watched->Put(name, std::move(op));
  }
  return watched;
}

}  // namespace muster::testing
