// A pass and its result as messages.
#pragma once

#include <string_view>
#include <vector>

#include "muster/executors/support/passes/pass.h"

namespace muster::internal {

// The intrinsic that runs a pass. Its argument is <<shared...>, own>. Each of those values is
// placed at all clients, which keeps the executors on the way from looking inside it. The number is
// the version of this encoding; a worker that lacks it refuses the call by name.
inline constexpr std::string_view kPassUri = "muster_pass_v4";

struct EncodedPass {
  // Functions, zeros and broadcast values. They are apart so that a worker gets them only once,
  // however many ranges it runs.
  std::vector<Value> shared;
  Value own;  // All the rest.
};

// The parts are not placed yet.
EncodedPass EncodePass(const Pass& pass);

// From the argument without its placements. Checks all that running the pass relies on.
absl::StatusOr<Pass> DecodePass(const Value& request);

// If the pass had a timeline, the result carries its contents, and decoding adds them to the
// parent's. `sinks` and `num_clients` are those of the pass, to check the result against.
Value EncodePassResult(PassResult result, const Timeline* timeline);
absl::StatusOr<PassResult> DecodePassResult(Value encoded, const std::vector<Sink::Kind>& sinks,
                                            int64_t num_clients, Timeline* timeline);

}  // namespace muster::internal
