#include "muster/serving/internal/computation_runner.h"

#include <utility>

#include "muster/engine/support/graph_loader.h"
#include "muster/executors/context.h"
#include "muster/executors/layers.h"
#include "muster/executors/support/call_directly.h"
#include "muster/serving/internal/survey.h"

namespace muster::serving::internal {
namespace {

using ::muster::internal::CallDirectly;

// Gives the shared state to the graphs that name a part of it. The others have fresh state on each
// call, as they do everywhere else, and need no lock.
class StateCaller final : public DirectCaller {
 public:
  StateCaller(std::shared_ptr<Runtime> runtime, absl::flat_hash_set<Digest> sharing,
              bool separate_rows)
      : runtime_(std::move(runtime)), sharing_(std::move(sharing)), separate_rows_(separate_rows) {}

  absl::StatusOr<Value> CallLeaf(const Computation& leaf, std::optional<Value> argument,
                                 const RandomKey& key, const CancelToken& cancel) {
    const bool shares = sharing_.contains(leaf.digest());
    return runtime_->engine.Call(
        leaf, std::move(argument), key, cancel,
        {.shared = shares ? &runtime_->state : nullptr, .separate_rows = separate_rows_});
  }

  absl::StatusOr<Value> Call(const Value& function, std::optional<Value> argument,
                             const RandomKey& key, const CancelToken& cancel) override {
    if (function.is_computation() && function.computation().As<Computation::Leaf>() != nullptr) {
      return CallLeaf(function.computation(), std::move(argument), key, cancel);
    }
    return intrinsics_->Call(function, std::move(argument), key, cancel);
  }

 private:
  const std::shared_ptr<Runtime> runtime_;
  const absl::flat_hash_set<Digest> sharing_;
  const bool separate_rows_;
  const std::shared_ptr<DirectCaller> intrinsics_ =
      MakeEagerExecutor(runtime_->engine.options())->direct_caller();
};

// A computation takes one argument or none, where a served function takes a list.
std::optional<Value> AsOneArgument(const Computation& function, Value arguments) {
  const Type* const parameter = function.type()->parameter();
  if (parameter == nullptr) return std::nullopt;
  if (parameter->is_tuple()) return arguments;
  return std::move(std::move(arguments).TakeParts()[0]);
}

Implementation::Run RunUnplaced(std::shared_ptr<StateCaller> caller, const Computation& function) {
  return
      [caller = std::move(caller), function](Value arguments, const RandomKey& key,
                                             const CancelToken& cancel) -> absl::StatusOr<Value> {
        std::optional<Value> argument = AsOneArgument(function, std::move(arguments));
        if (function.As<Computation::Leaf>() != nullptr) {
          return caller->CallLeaf(function, std::move(argument), key, cancel);
        }
        MUSTER_ASSIGN_OR_RETURN(Value result,
                                CallDirectly(*caller, function, std::move(argument), key, cancel));
        return std::move(result).WithNamesFrom(function.type()->result());
      };
}

Implementation::Run RunFederated(const Context& context, const Computation& function,
                                 std::optional<int64_t> num_clients) {
  return [=](Value arguments, const RandomKey& key, const CancelToken& cancel) {
    return ::muster::internal::Await(
        context.InvokeAsync(function, AsOneArgument(function, std::move(arguments)),
                            {.cancel = cancel, .num_clients = num_clients, .key = key}),
        cancel);
  };
}

}  // namespace

absl::StatusOr<ComputationRunner> MakeRunner(const std::shared_ptr<Runtime>& runtime,
                                             const Computation& function,
                                             const BindOptions& options, bool separate_rows) {
  const EngineOptions& engine = runtime->engine.options();
  MUSTER_ASSIGN_OR_RETURN(Survey survey, SurveyComputation(function, *engine.ops));
  for (const Computation& leaf : survey.leaves) {
    MUSTER_RETURN_IF_ERROR(::muster::internal::CheckLeafCompiles(runtime->engine, leaf));
  }
  ComputationRunner runner{.pace = survey.bounded ? Pace::kBounded : Pace::kAnyLength,
                           .repeatable = survey.repeatable};
  if (!survey.federated) {
    runner.run = RunUnplaced(
        std::make_shared<StateCaller>(runtime, std::move(survey.sharing), separate_rows), function);
    return runner;
  }
  if (!survey.sharing.empty()) {
    return InvalidArgument("a federated computation cannot use a shared variable or queue");
  }
  MUSTER_ASSIGN_OR_RETURN(auto factory, MakeLocalExecutorFactory({.engine = engine}));
  runner.run = RunFederated(Context(std::move(factory)), function, options.num_clients);
  return runner;
}

}  // namespace muster::serving::internal
