#include <utility>

#include "muster/base/status.h"
#include "muster/executors/call_origin.h"
#include "muster/executors/concurrent/trivial_call.h"
#include "muster/executors/internal/calls.h"
#include "muster/executors/internal/cell_executor.h"
#include "muster/executors/internal/computation_traits.h"
#include "muster/executors/layers.h"

namespace muster {
namespace {

internal::CallStrategy CallOnScheduler(const std::shared_ptr<Executor>& child,
                                       const std::shared_ptr<Scheduler>& scheduler) {
  return [child, scheduler, direct = child->direct_caller()](
             Value function, std::optional<Value> argument, const RandomKey& key,
             const CancelToken& cancel) -> Pending<Value> {
    // A resolver may block, and so may a child without a direct caller. Neither may do that on a
    // compute thread, which other calls need.
    const bool may_block = !direct || internal::RefersToData(function) ||
                           (argument && internal::RefersToData(*argument));
    // Waking another thread would cost more than such a call does.
    if (!may_block && internal::IsTrivialCall(function, argument ? &*argument : nullptr)) {
      return direct->Call(function, std::move(argument), key, cancel);
    }
    auto call = [child, direct, function = std::move(function), argument = std::move(argument), key,
                 cancel, origin = CurrentCallOrigin()]() mutable -> Pending<Value> {
      MUSTER_RETURN_IF_ERROR(cancel.status());
      const ScopedCallOrigin scope(origin);
      if (direct) return direct->Call(function, std::move(argument), key, cancel);
      return internal::CallThrough(*child, std::move(function), std::move(argument), key, cancel);
    };
    Promise<Value> promise;
    Pending<Value> pending = promise.pending();
    Scheduler::Task task = [call = std::move(call), promise = std::move(promise)]() mutable {
      call().OnReady([promise = std::move(promise)](absl::StatusOr<Value> result) mutable {
        promise.Set(std::move(result));
      });
    };
    may_block ? scheduler->PostBlocking(std::move(task)) : scheduler->Post(std::move(task));
    return pending;
  };
}

class ConcurrentExecutor final : public internal::CellExecutor {
 public:
  ConcurrentExecutor(std::shared_ptr<Executor> child, const std::shared_ptr<Scheduler>& scheduler)
      : CellExecutor(CallOnScheduler(child, scheduler)), child_(std::move(child)) {}

  void Close() override { child_->Close(); }

 private:
  const std::shared_ptr<Executor> child_;
};

}  // namespace

std::shared_ptr<Executor> MakeConcurrentExecutor(std::shared_ptr<Executor> child,
                                                 std::shared_ptr<Scheduler> scheduler) {
  if (!scheduler) scheduler = Scheduler::Default();
  return std::make_shared<ConcurrentExecutor>(std::move(child), scheduler);
}

}  // namespace muster
