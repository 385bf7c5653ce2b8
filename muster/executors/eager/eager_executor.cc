#include <utility>

#include "muster/engine/support/engine.h"
#include "muster/engine/support/offload.h"
#include "muster/executors/eager/builtins.h"
#include "muster/executors/eager/local_inputs.h"
#include "muster/executors/eager/sequence_intrinsics.h"
#include "muster/executors/internal/calls.h"
#include "muster/executors/internal/cell_executor.h"
#include "muster/executors/internal/missing_layers.h"
#include "muster/executors/layers.h"
#include "muster/executors/passes/federated_intrinsics.h"
#include "muster/executors/support/merge_analysis.h"
#include "muster/executors/support/secure_sums.h"
#include "muster/kernels/numerics.h"
#include "muster/kernels/standard_ops.h"

namespace muster {
namespace internal {
namespace {

absl::Status RefuseToCall(const Value& function) {
  const std::string_view uri = IntrinsicUri(function);
  if (IsFederatedIntrinsic(uri)) return LacksFederatingExecutor(uri);
  if (!uri.empty()) return InvalidArgument("the intrinsic ", Quote(uri), " cannot run here");
  if (function.is_computation()) return LacksLambdaExecutor("eager");
  return InvalidArgument("cannot call ", Quote(function.ToString()), ": it is not a function");
}

class EagerCaller final : public DirectCaller {
 public:
  EagerCaller(EngineOptions options, std::shared_ptr<const DataResolver> resolver)
      : engine_(std::move(options)), resolver_(std::move(resolver)) {}

  absl::StatusOr<Value> Call(const Value& function, std::optional<Value> argument,
                             const RandomKey& key, const CancelToken& cancel) override try {
    if (function.is_computation() && function.computation().As<Computation::Leaf>() != nullptr) {
      return engine_.Call(function.computation(), std::move(argument), key, cancel);
    }
    // Only leaves can take tensors that are on a device.
    if (argument && engine_.options().device) MUSTER_RETURN_IF_ERROR(BringToHost(*argument));
    const OutsideLockstep outside;
    const std::string_view uri = IntrinsicUri(function);
    if (uri == kBindUri) {
      MUSTER_ASSIGN_OR_RETURN(const std::vector<Value> parts, Unpack(std::move(argument), 2, uri));
      return Bind(parts[0], parts[1]);
    }
    if (uri == kResolveUri && argument)
      return Resolve(*std::move(argument), resolver_.get(), cancel);
    if (uri == kLocateUri && argument) return Locate(*argument, resolver_.get());
    if (uri == kIsMergeSoundUri) {
      MUSTER_ASSIGN_OR_RETURN(const std::vector<Value> parts, Unpack(std::move(argument), 3, uri));
      return Value(IsMergeSound(parts[0], parts[1], parts[2], *engine_.options().ops));
    }
    if (uri == kIdentifyUri && argument) {
      return Identify(*argument, resolver_.get(), engine_.options().data_root, cancel);
    }
    if (uri == kNumericsUri) return Value(NumericsClass(engine_.options().device.get()));
    if (IsSecureSumPart(uri)) return CallSecureSumPart(function.computation(), std::move(argument));
    if (IsSequenceIntrinsic(uri)) {
      RunContext run(engine_, cancel, key);
      return CallSequenceIntrinsic(function.computation(), std::move(argument), *this, run);
    }
    return RefuseToCall(function);
  } catch (...) {
    return StatusFromCurrentException();
  }

 private:
  Engine engine_;
  const std::shared_ptr<const DataResolver> resolver_;
};

class EagerExecutor final : public CellExecutor {
 public:
  explicit EagerExecutor(const std::shared_ptr<EagerCaller>& caller)
      : CellExecutor([caller](const Value& function, std::optional<Value> argument,
                              const RandomKey& key, const CancelToken& cancel) {
          return Pending<Value>(caller->Call(function, std::move(argument), key, cancel));
        }),
        caller_(caller) {}

  std::shared_ptr<DirectCaller> direct_caller() override { return caller_; }

 private:
  const std::shared_ptr<EagerCaller> caller_;
};

}  // namespace
}  // namespace internal

std::shared_ptr<Executor> MakeEagerExecutor(EngineOptions options,
                                            std::shared_ptr<const DataResolver> resolver) {
  if (!options.ops) options.ops = StandardOps();
  return std::make_shared<internal::EagerExecutor>(
      std::make_shared<internal::EagerCaller>(std::move(options), std::move(resolver)));
}

}  // namespace muster
