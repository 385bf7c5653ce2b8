// Intrinsics that executors use among themselves. The eager executor runs them.
#pragma once

#include <string_view>
#include <vector>

#include "muster/executors/data_resolver.h"
#include "muster/values/value.h"

namespace muster::internal {

// (<(T -> U), T> -> U), without calling: the computation that applies the function to the value. It
// is how a closure, with what it captured, becomes a plain value. A closure may capture a
// tuple with federated parts, which it cannot use; only their placements are kept.
inline constexpr std::string_view kBindUri = "muster_bind";
absl::StatusOr<Value> Bind(const Value& function, const Value& argument);

// (T -> T), with each literal and each reference to data replaced by its value.
inline constexpr std::string_view kResolveUri = "muster_resolve";
absl::StatusOr<Value> Resolve(Value value, const DataResolver* resolver, const CancelToken& cancel);

// Whether a value that is not federated has a literal, or a reference to data, in it.
bool NeedsResolving(const Value& value);

// Appends the references to data in a value that is not federated.
void CollectData(const Value& value, std::vector<Value>& references);

// ( -> str): the numerics class of the process that computes.
inline constexpr std::string_view kNumericsUri = "muster_numerics";

// (<T,...>@CLIENTS -> bool[n]): for each element, whether all the data that it refers to is here.
// The placement only keeps the executors on the way from resolving the references.
inline constexpr std::string_view kLocateUri = "muster_locate";
absl::StatusOr<Value> Locate(const Value& members, const DataResolver* resolver);

}  // namespace muster::internal
