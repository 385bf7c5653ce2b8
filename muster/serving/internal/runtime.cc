#include "muster/serving/internal/runtime.h"

#include <utility>

#include "muster/executors/support/invocation_key.h"
#include "muster/kernels/standard_ops.h"

namespace muster::serving::internal {
namespace {

thread_local const CancelToken* callable_cancel = nullptr;

EngineOptions WithOps(EngineOptions options) {
  if (!options.ops) options.ops = StandardOps();
  return options;
}

}  // namespace

Runtime::Runtime(const ServerOptions& options)
    : engine(WithOps(options.engine)), seed_(options.seed) {}

RandomKey Runtime::NextKey(const Computation& function, const Value& arguments) {
  return ::muster::internal::InvocationKey(seed_, runs_++, function, arguments);
}

absl::Status Runtime::ClaimName(std::string_view name) {
  const std::lock_guard lock(mutex_);
  if (names_.emplace(name).second) return absl::OkStatus();
  return Error(absl::StatusCode::kAlreadyExists, "a variable or a queue is already named ",
               Quote(name));
}

absl::StatusOr<Value> Runtime::RunForHost(const Computation& leaf, std::optional<Value> argument,
                                          const CancelToken& cancel) {
  const auto run = [&](const CancelToken& token) {
    return engine.Call(leaf, std::move(argument), {}, token, {.shared = &state});
  };
  if (callable_cancel == nullptr) return run(cancel);
  const CancelSource either(cancel);
  const CancelRegistration link = callable_cancel->OnCancel(
      [either, call = *callable_cancel] { either.Cancel(call.status()); });
  return run(either.token());
}

CallableScope::CallableScope(const CancelToken& cancel) { callable_cancel = &cancel; }
CallableScope::~CallableScope() { callable_cancel = nullptr; }

}  // namespace muster::serving::internal
