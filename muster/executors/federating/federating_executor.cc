#include "muster/executors/federating/federating_executor.h"

#include <algorithm>
#include <utility>

#include "muster/base/status.h"
#include "muster/executors/eager/builtins.h"
#include "muster/executors/federating/local_pass.h"
#include "muster/executors/internal/calls.h"
#include "muster/executors/passes/pass_executor.h"
#include "muster/kernels/numerics.h"

namespace muster {
namespace internal {
namespace {

// For a child that has only handles. It waits, so it is used on the blocking pool.
class WaitingCaller final : public DirectCaller {
 public:
  explicit WaitingCaller(std::shared_ptr<Executor> child) : child_(std::move(child)) {}

  absl::StatusOr<Value> Call(const Value& function, std::optional<Value> argument,
                             const RandomKey& key, const CancelToken& cancel) override {
    return CallThrough(*child_, function, std::move(argument), key, cancel).Wait();
  }

 private:
  const std::shared_ptr<Executor> child_;
};

absl::StatusOr<WorkerInfo> DescribeThisWorker(const ClientRuntime& runtime, WorkerQuery query,
                                              const CancelToken& cancel) {
  WorkerInfo info;
  WorkerInfo::Workers& self = info.by_numerics[NumericsClass(runtime.device.get())];
  self.threads = runtime.threads();
  if (!query.locate.elements().empty()) {
    MUSTER_ASSIGN_OR_RETURN(const Value held,
                            runtime.caller->Call(IntrinsicValue(kLocateUri),
                                                 Value::AtAllClients(query.locate), {}, cancel));
    const std::span flags = held.tensor().values<bool>();
    self.copies.assign(flags.begin(), flags.end());
  }
  MUSTER_ASSIGN_OR_RETURN(info.versions, runtime.Identify(std::move(query.identify), cancel));
  return info;
}

class LocalRunner final : public PassRunner {
 public:
  LocalRunner(std::shared_ptr<Executor> clients, FederatingOptions options,
              std::shared_ptr<Accelerator> device)
      : clients_(std::move(clients)) {
    ClientRuntime runtime{.caller = clients_->direct_caller(),
                          .options = std::move(options),
                          .device = std::move(device)};
    if (!runtime.caller) {
      runtime.caller = std::make_shared<WaitingCaller>(clients_);
      runtime.calls_block = true;
    }
    runtime.options.clients_per_thread = std::max<int64_t>(runtime.options.clients_per_thread, 1);
    runtime_ = std::make_shared<const ClientRuntime>(std::move(runtime));
  }

  Pending<PassResult> Run(Pass pass, const CancelToken& cancel) override {
    return RunLocalPass(runtime_, std::move(pass), cancel);
  }

  Pending<WorkerInfo> Ask(WorkerQuery query, const CancelToken& cancel) override {
    Promise<WorkerInfo> promise;
    Pending<WorkerInfo> pending = promise.pending();
    auto answer = [runtime = runtime_, query = std::move(query), cancel,
                   promise = std::move(promise)]() mutable {
      absl::StatusOr<WorkerInfo> info = DescribeThisWorker(*runtime, std::move(query), cancel);
      if (cancel.cancelled()) return promise.Set(cancel.status());
      // An error in place of the answer would make the pool count this worker as lost. It is
      // healthy even if its resolver throws, so the error goes inside the answer.
      promise.Set(info.ok() ? *std::move(info) : WorkerInfo{.failure = info.status()});
    };
    // On the blocking pool, so that a worker whose compute threads are busy still answers at once.
    runtime_->options.scheduler->PostBlocking(std::move(answer));
    return pending;
  }

  void Close() override {
    runtime_->cache->Clear();
    clients_->Close();
  }

 private:
  const std::shared_ptr<Executor> clients_;
  std::shared_ptr<const ClientRuntime> runtime_;
};

}  // namespace

std::shared_ptr<PassRunner> MakeLocalRunner(std::shared_ptr<Executor> clients,
                                            FederatingOptions options,
                                            std::shared_ptr<Accelerator> device) {
  return std::make_shared<LocalRunner>(std::move(clients), std::move(options), std::move(device));
}

}  // namespace internal

std::shared_ptr<Executor> MakeFederatingExecutor(std::shared_ptr<Executor> server,
                                                 std::shared_ptr<Executor> clients,
                                                 FederatingOptions options) {
  if (!options.scheduler) options.scheduler = Scheduler::Default();
  return internal::MakePassExecutor(
      std::move(server), internal::MakeLocalRunner(std::move(clients), options), options);
}

}  // namespace muster
