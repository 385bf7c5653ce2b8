#include "muster/executors/composing/worker_runner.h"

#include <mutex>
#include <utility>

#include "muster/base/status.h"
#include "muster/executors/composing/executor_runner.h"
#include "muster/executors/eager/builtins.h"
#include "muster/executors/internal/calls.h"
#include "muster/executors/internal/missing_layers.h"
#include "muster/executors/layers.h"

namespace muster::internal {
namespace {

// Goes on from a result, or an error, to another that is pending.
template <typename T, typename Next>
Pending<T> Chain(Pending<T> first, Next next) {
  Promise<T> promise;
  Pending<T> pending = promise.pending();
  std::move(first).OnReady([next = std::move(next),
                            promise = std::move(promise)](absl::StatusOr<T> result) mutable {
    next(std::move(result)).OnReady([promise = std::move(promise)](absl::StatusOr<T> last) mutable {
      promise.Set(std::move(last));
    });
  });
  return pending;
}

// A stack over a bare executor. That may be in another process, so what the federating executor
// here says of it needs two corrections. Its numerics class is its own. And a lost connection shows
// as the failure of a client's call, which the pool would not try again.
class CompletedStack final : public PassRunner {
 public:
  CompletedStack(std::shared_ptr<Executor> bare, const std::shared_ptr<Scheduler>& scheduler)
      : bare_(std::move(bare)), may_be_lost_(bare_->direct_caller() == nullptr) {
    const auto lambda = MakeLambdaExecutor(bare_);
    stack_ = MakeExecutorRunner(MakeFederatingExecutor(lambda, lambda, {.scheduler = scheduler}));
  }

  Pending<PassResult> Run(Pass pass, const CancelToken& cancel) override {
    return Corrected(stack_->Run(std::move(pass), cancel), cancel);
  }

  Pending<WorkerInfo> Ask(WorkerQuery query, const CancelToken& cancel) override {
    return Corrected(stack_->Ask(std::move(query), cancel), cancel);
  }

  void Close() override { stack_->Close(); }

 private:
  static absl::Status FindLoss(const PassResult& result) {
    for (const SinkResult& sink : result.sinks) {
      if (absl::IsUnavailable(sink.value.status())) return sink.value.status();
    }
    return absl::OkStatus();
  }

  static absl::Status FindLoss(const WorkerInfo& info) {
    return absl::IsUnavailable(info.failure) ? info.failure : absl::OkStatus();
  }

  static void SetNumerics(PassResult& result, const std::string& numerics) {
    result.report.numerics = numerics;
  }

  static void SetNumerics(WorkerInfo& info, const std::string& numerics) {
    for (auto& [local, workers] : std::exchange(info.by_numerics, {})) {
      info.by_numerics[numerics] = std::move(workers);
    }
  }

  template <typename Answer>
  Pending<Answer> Corrected(Pending<Answer> pending, const CancelToken& cancel) const {
    if (!may_be_lost_) return pending;
    return Chain(std::move(pending),
                 [bare = bare_, cancel](absl::StatusOr<Answer> answer) -> Pending<Answer> {
                   MUSTER_RETURN_IF_ERROR(answer.ok() ? FindLoss(*answer) : answer.status());
                   return CallThrough(*bare, IntrinsicValue(kNumericsUri), std::nullopt, {}, cancel)
                       .Then([answer = *std::move(answer)](
                                 const Value& numerics) mutable -> absl::StatusOr<Answer> {
                         MUSTER_RETURN_IF_ERROR(numerics.CheckType(Type::Tensor(DType::kString)));
                         SetNumerics(answer, numerics.tensor().template scalar<std::string>());
                         return std::move(answer);
                       });
                 });
  }

  const std::shared_ptr<Executor> bare_;
  const bool may_be_lost_;  // An executor with a direct caller computes in this process.
  std::shared_ptr<PassRunner> stack_;
};

class WorkerRunner final : public PassRunner, public std::enable_shared_from_this<WorkerRunner> {
 public:
  WorkerRunner(std::shared_ptr<Executor> executor, std::shared_ptr<Scheduler> scheduler)
      : executor_(std::move(executor)),
        scheduler_(std::move(scheduler)),
        as_given_(MakeExecutorRunner(executor_)) {}

  // Each probe decides anew, since a remote worker may come back as another kind.
  Pending<PassResult> Run(Pass pass, const CancelToken& cancel) override {
    if (!pass.sinks.empty()) return Current()->Run(std::move(pass), cancel);
    return Chain(as_given_->Run(std::move(pass), cancel),
                 [self = shared_from_this(), cancel](absl::StatusOr<PassResult> answer) {
                   return self->EndProbe(std::move(answer), cancel);
                 });
  }

  Pending<WorkerInfo> Ask(WorkerQuery query, const CancelToken& cancel) override {
    return Current()->Ask(std::move(query), cancel);
  }

  void Close() override { Current()->Close(); }

 private:
  Pending<PassResult> EndProbe(absl::StatusOr<PassResult> answer, const CancelToken& cancel) try {
    const bool is_bare = IsLackOfFederatingExecutor(answer.status());
    const std::shared_ptr<PassRunner> completed =
        is_bare ? std::make_shared<CompletedStack>(executor_, scheduler_) : nullptr;
    std::unique_lock lock(mutex_);
    const std::shared_ptr<PassRunner> before = std::exchange(completed_, completed);
    lock.unlock();
    return is_bare ? completed->Run({}, cancel) : Pending<PassResult>(std::move(answer));
  } catch (...) {
    return StatusFromCurrentException();
  }

  std::shared_ptr<PassRunner> Current() const {
    const std::lock_guard lock(mutex_);
    return completed_ ? completed_ : as_given_;
  }

  const std::shared_ptr<Executor> executor_;
  const std::shared_ptr<Scheduler> scheduler_;
  const std::shared_ptr<PassRunner> as_given_;
  mutable std::mutex mutex_;
  std::shared_ptr<PassRunner> completed_;  // Null unless the last probe found a bare executor.
};

}  // namespace

std::shared_ptr<PassRunner> MakeWorkerRunner(std::shared_ptr<Executor> executor,
                                             std::shared_ptr<Scheduler> scheduler) {
  return std::make_shared<WorkerRunner>(std::move(executor), std::move(scheduler));
}

}  // namespace muster::internal
