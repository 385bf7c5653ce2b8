#include <utility>

#include "muster/executors/concurrent/trivial_call.h"
#include "muster/executors/internal/calls.h"
#include "muster/executors/internal/cell_executor.h"
#include "muster/executors/layers.h"

namespace muster {
namespace {

internal::CallStrategy CallOnScheduler(const std::shared_ptr<Executor>& child,
                                       const std::shared_ptr<Scheduler>& scheduler) {
  return [child, scheduler, direct = child->direct_caller()](
             Value function, std::optional<Value> argument, const RandomKey& key,
             const CancelToken& cancel) -> Pending<Value> {
    // Waking another thread would cost more than such a call does.
    if (direct && internal::IsTrivialCall(function, argument ? &*argument : nullptr)) {
      return direct->Call(function, std::move(argument), key, cancel);
    }
    Promise<Value> promise;
    Pending<Value> pending = promise.pending();
    Scheduler::Task task = [child, direct, function = std::move(function),
                            argument = std::move(argument), key, cancel,
                            promise = std::move(promise)]() mutable {
      if (cancel.cancelled()) return promise.Set(cancel.status());
      if (direct) return promise.Set(direct->Call(function, std::move(argument), key, cancel));
      internal::CallThrough(*child, std::move(function), std::move(argument), key, cancel)
          .OnReady([promise = std::move(promise)](absl::StatusOr<Value> result) mutable {
            promise.Set(std::move(result));
          });
    };
    if (direct) {
      scheduler->Post(std::move(task));
    } else {
      // A child without a direct caller may block, which would take a compute thread from others.
      scheduler->PostBlocking(std::move(task));
    }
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
