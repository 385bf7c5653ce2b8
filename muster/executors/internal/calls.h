// Calling a function on a value, through an executor.
#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "muster/executors/executor.h"

namespace muster::internal {

// CreateValue, CreateCall and Compute.
Pending<Value> CallThrough(Executor& executor, Value function, std::optional<Value> argument,
                           const RandomKey& key, const CancelToken& cancel);

// The call's own key. Calls that have none count as the invocations of one run without a seed.
RandomKey KeyOf(const CallOptions& options);

// An untyped intrinsic.
Value IntrinsicValue(std::string_view uri);

// The URI if the value is an intrinsic; otherwise empty.
std::string_view IntrinsicUri(const Value& value);

// A tuple that takes over its elements. Braces would copy them.
template <typename... Values>
Value TupleOf(Values... values) {
  std::vector<Value> elements;
  elements.reserve(sizeof...(values));
  (elements.emplace_back(std::move(values)), ...);
  return Value::Tuple(std::move(elements));
}

// The elements of an intrinsic's argument, which must be a tuple of `count`.
absl::StatusOr<std::vector<Value>> Unpack(std::optional<Value> argument, size_t count,
                                          std::string_view uri);

absl::Status ForeignHandle();

}  // namespace muster::internal
