// Calling a function on a value, through an executor.
#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "muster/executors/executor.h"

namespace muster::internal {

// Calls functions on the calling thread, with no handles in between. This is how a client costs
// only microseconds, and how an accumulator is updated in place. Safe on any thread; never throws.
class DirectCaller {
 public:
  virtual ~DirectCaller() = default;
  virtual absl::StatusOr<Value> Call(const Value& function, std::optional<Value> argument,
                                     const RandomKey& key, const CancelToken& cancel) = 0;
};

// An executor that may have a direct caller, with the same results as its handles.
class DirectCallSource {
 public:
  virtual ~DirectCallSource() = default;
  virtual std::shared_ptr<DirectCaller> direct_caller() = 0;
};

// Null if the executor has none.
std::shared_ptr<DirectCaller> FindDirectCaller(Executor& executor);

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
