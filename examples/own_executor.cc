// An executor layer of one's own. This one gives every Compute, and every direct call, a time
// limit.
#include <iostream>
#include <utility>

#include "absl/time/clock.h"
#include "muster/base/status.h"
#include "muster/builder/builder.h"
#include "muster/executors/context.h"
#include "muster/executors/layers.h"

namespace {

using namespace muster;

class TimeLimitCaller final : public DirectCaller {
 public:
  TimeLimitCaller(std::shared_ptr<DirectCaller> child, absl::Duration limit)
      : child_(std::move(child)), limit_(limit) {}

  // Moving the argument on lets a fold update its accumulator in place.
  absl::StatusOr<Value> Call(const Value& function, std::optional<Value> argument,
                             const RandomKey& key, const CancelToken& cancel) override {
    const CancelSource timed(cancel, absl::Now() + limit_);
    return child_->Call(function, std::move(argument), key, timed.token());
  }

 private:
  const std::shared_ptr<DirectCaller> child_;
  const absl::Duration limit_;
};

// It keeps nothing of its own for a value, so it hands out its child's handles.
class TimeLimit final : public Executor {
 public:
  TimeLimit(std::shared_ptr<Executor> child, absl::Duration limit)
      : child_(std::move(child)), limit_(limit) {}

  Handle CreateValue(Value value) override { return child_->CreateValue(std::move(value)); }
  Handle CreateCall(Handle function, std::optional<Handle> argument,
                    const CallOptions& options) override {
    return child_->CreateCall(std::move(function), std::move(argument), options);
  }
  Handle CreateTuple(std::vector<Handle> elements, Names names) override {
    return child_->CreateTuple(std::move(elements), std::move(names));
  }
  Handle CreateSelection(Handle source, Selector selector) override {
    return child_->CreateSelection(std::move(source), std::move(selector));
  }
  Pending<Value> Compute(Handle value, const CancelToken& cancel) override {
    return child_->Compute(std::move(value), CancelSource(cancel, absl::Now() + limit_).token());
  }
  void Close() override { child_->Close(); }

  // This is optional. Without it, a federating executor above makes each call through handles.
  std::shared_ptr<DirectCaller> direct_caller() override {
    std::shared_ptr<DirectCaller> below = child_->direct_caller();
    return below ? std::make_shared<TimeLimitCaller>(std::move(below), limit_) : nullptr;
  }

 private:
  const std::shared_ptr<Executor> child_;
  const absl::Duration limit_;
};

Expr CountForEver() { return SequenceSum(Repeat(Count(0, 10), -1)); }

// On top of a stack, the layer limits the whole invocation.
absl::Status LimitInvocation() {
  MUSTER_ASSIGN_OR_RETURN(const auto local, MakeLocalExecutorFactory());
  const Context context(MakeExecutorFactory(
      [local](const Cardinalities& cardinalities) -> absl::StatusOr<std::shared_ptr<Executor>> {
        MUSTER_ASSIGN_OR_RETURN(auto stack, local->Create(cardinalities));
        return std::make_shared<TimeLimit>(std::move(stack), absl::Milliseconds(100));
      }));
  MUSTER_ASSIGN_OR_RETURN(const Computation endless, Build([] { return CountForEver(); }));
  return context.Invoke(endless).status();
}

// Below the federating executor, it limits each call of each client.
absl::Status LimitEachClient() {
  const auto local = MakeLambdaExecutor(MakeEagerExecutor());
  const auto stack = MakeLambdaExecutor(MakeFederatingExecutor(
      /*server=*/local, /*clients=*/std::make_shared<TimeLimit>(local, absl::Milliseconds(100)),
      {.num_clients = 2}));
  MUSTER_ASSIGN_OR_RETURN(
      const Computation endless,
      Build([] { return FederatedEval([] { return CountForEver(); }, Placement::kClients); }));
  return stack->Compute(stack->CreateCall(stack->CreateValue(endless), std::nullopt))
      .Wait()
      .status();
}

}  // namespace

int main() {
  for (const absl::Status& status : {LimitInvocation(), LimitEachClient()}) {
    std::cout << status << '\n';
    if (!absl::IsDeadlineExceeded(status)) return 1;
  }
  return 0;
}
