#include "remote_worker.h"

#include <algorithm>

#include "muster/base/status.h"

namespace muster::python {

Pending<Value> RemoteWorker::Connect(const CancelToken& cancel) {
  MUSTER_ASSIGN_OR_RETURN(const std::shared_ptr<Executor> executor, factory_->Create({}));
  return executor->Compute(executor->CreateValue(Value()), cancel);
}

Pending<Value> RemoteWorker::Invoke(const Computation& function,
                                    const std::optional<Value>& argument, int64_t num_clients,
                                    const CancelToken& cancel) {
  Cardinalities cardinalities;
  if (num_clients != 0) cardinalities[Placement::kClients] = num_clients;
  MUSTER_ASSIGN_OR_RETURN(const std::shared_ptr<Executor> executor,
                          factory_->Create(cardinalities));
  const auto call = [&](const Handle& uploaded) {
    std::optional<Handle> handle;
    if (argument) handle = executor->CreateValue(*argument);
    return executor->Compute(executor->CreateCall(uploaded, std::move(handle)), cancel);
  };

  const std::pair<const Executor*, Digest> key(executor.get(), function.digest());
  if (const std::optional<Upload> earlier = uploads_.Find(key)) {
    Pending<Value> pending = call(earlier->function);
    if (!pending.ready()) return pending;
    // A session that was lost before the call, as when the worker has restarted, fails it at once.
    absl::StatusOr<Value> result = std::move(pending).Wait();
    if (!absl::IsUnavailable(result.status())) return result;
    uploads_.Clear();
  }
  const size_t cost = std::max(function.MemorySize(), kMostBytes / kMostUploads);
  return call(uploads_.Insert(key, {executor, executor->CreateValue(function)}, cost).function);
}

}  // namespace muster::python
