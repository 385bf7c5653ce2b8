// An executor layer of one's own. This one gives every Compute a time limit.
#include <iostream>
#include <utility>

#include "absl/time/clock.h"
#include "muster/base/status.h"
#include "muster/builder/builder.h"
#include "muster/executors/context.h"

namespace {

using namespace muster;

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

 private:
  const std::shared_ptr<Executor> child_;
  const absl::Duration limit_;
};

absl::Status CountForEver() {
  MUSTER_ASSIGN_OR_RETURN(const auto local, MakeLocalExecutorFactory());
  const Context context(MakeExecutorFactory(
      [local](const Cardinalities& cardinalities) -> absl::StatusOr<std::shared_ptr<Executor>> {
        MUSTER_ASSIGN_OR_RETURN(auto stack, local->Create(cardinalities));
        return std::make_shared<TimeLimit>(std::move(stack), absl::Milliseconds(100));
      }));
  MUSTER_ASSIGN_OR_RETURN(const Computation endless,
                          Build([] { return SequenceSum(Repeat(Count(0, 10), -1)); }));
  return context.Invoke(endless).status();
}

}  // namespace

int main() {
  const absl::Status status = CountForEver();
  std::cout << status << '\n';
  return absl::IsDeadlineExceeded(status) ? 0 : 1;
}
