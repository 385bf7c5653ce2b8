// Passes and their results as ordinary values, so that they cross any executor and any wire.
#pragma once

#include <string_view>
#include <vector>

#include "muster/executors/passes/pass.h"

namespace muster::internal {

// The intrinsic that runs a pass. Its argument is <outline, <shared...>, own>, and each of those
// values is wrapped at all clients, which keeps the executors on the way from looking inside. The
// number is the version of this encoding; a worker that lacks it refuses the call by name.
inline constexpr std::string_view kPassUri = "muster_pass_v2";

struct EncodedPass {
  Value outline;              // Steps, sinks and keys.
  std::vector<Value> shared;  // Functions, zeros and broadcast values: the same for every range.
  Value own;                  // The range, and its clients' given members.
};

// The parts are not wrapped.
EncodedPass EncodePass(const Pass& pass);

// From the unwrapped argument. Checks all that running the pass relies on.
absl::StatusOr<Pass> DecodePass(const Value& request);

Value EncodePassResult(PassResult result);
absl::StatusOr<PassResult> DecodePassResult(Value encoded, const std::vector<Sink::Kind>& sinks,
                                            int64_t num_clients);

}  // namespace muster::internal
