// What a coordinator asks of a site, as both sides see it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "muster/executors/support/passes/pass.h"
#include "muster/values/value.h"

namespace muster::internal {

// The answer to a request is an error, or a value that holds only tensors and tuples.
struct SiteRequest {
  std::string kind;  // A site refuses any that it does not know.
  Value body;

  // Further values. Those that are resident (values/support/resident.h) cross a connection once.
  std::vector<Value> shared;
};

// Runs a pass for one client. The answer is a tuple with the value of each sink.
inline constexpr std::string_view kPassRequest = "pass";

SiteRequest MakePassRequest(const Pass& slice);

// Checks that the pass is well formed, and is for exactly one client.
absl::StatusOr<Pass> ReadPassRequest(const SiteRequest& request);

}  // namespace muster::internal
