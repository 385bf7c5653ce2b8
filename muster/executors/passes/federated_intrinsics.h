#pragma once

#include <memory>

#include "muster/executors/internal/cell_executor.h"
#include "muster/executors/passes/placed.h"
#include "muster/executors/passes/planner.h"

namespace muster::internal {

// One call in a federating executor.
struct FederatedCall {
  Planner& planner;
  const std::shared_ptr<const CallStrategy>& at_server;
  const PlacedPointer& function;
  const PlacedPointer& argument;  // May be null.
  RandomKey key;
};

// Whether a federating executor handles the intrinsic itself.
bool IsFederatedIntrinsic(std::string_view uri);

// Describes the call's result, and runs nothing. What is no federated intrinsic goes to the server.
absl::StatusOr<PlacedPointer> DescribeCall(const FederatedCall& call);

}  // namespace muster::internal
