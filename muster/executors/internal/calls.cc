#include "muster/executors/internal/calls.h"

#include <atomic>

#include "muster/base/status.h"

namespace muster::internal {

Pending<Value> CallThrough(Executor& executor, Value function, std::optional<Value> argument,
                           const RandomKey& key, const CancelToken& cancel) try {
  std::optional<Handle> handle;
  if (argument) handle = executor.CreateValue(*std::move(argument));
  return executor.Compute(
      executor.CreateCall(executor.CreateValue(std::move(function)), std::move(handle), {key}),
      cancel);
} catch (...) {
  return StatusFromCurrentException();
}

RandomKey KeyOf(const CallOptions& options) {
  static std::atomic<uint64_t> invocations = 0;
  return options.key ? *options.key : RandomKey::Fresh(invocations++);
}

Value IntrinsicValue(std::string_view uri) {
  return Computation(Computation::Intrinsic{std::string(uri)});
}

std::string_view IntrinsicUri(const Value& value) {
  const auto* const intrinsic =
      value.is_computation() ? value.computation().As<Computation::Intrinsic>() : nullptr;
  return intrinsic != nullptr ? std::string_view(intrinsic->uri) : "";
}

absl::StatusOr<std::vector<Value>> Unpack(std::optional<Value> argument, size_t count,
                                          std::string_view uri) {
  if (!argument || !argument->is_tuple() || argument->elements().size() != count) {
    return InvalidArgument(uri, " takes a tuple of ", count, ", but got ",
                           argument ? Quote(argument->ToString()) : "nothing");
  }
  return std::move(*argument).TakeParts();
}

absl::Status ForeignHandle() {
  return InvalidArgument("the handle is empty, or belongs to another executor");
}

}  // namespace muster::internal
