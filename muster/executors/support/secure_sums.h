// The arithmetic of the secure sums, as the parts of an aggregate. There is no cryptography here:
// sites add that, by masking the states before they leave.
#pragma once

#include <optional>
#include <string_view>

#include "muster/values/value.h"

namespace muster::internal {

// The state is <sum, bound>, both in uint64, so that only the final sum must fit the members'
// dtype. These are intrinsics that the eager executor runs.
struct SecureSumParts {
  Value start;  // From the caller's bound to the state of no clients.
  Value accumulate;
  Value merge;
  Value report;
};

// `uri` is one of the three secure sums.
SecureSumParts MakeSecureSum(std::string_view uri, const Type& member);

bool IsSecureSumPart(std::string_view uri);

// Whether this is the `accumulate` of any secure sum, and whether of the modular one.
bool AccumulatesSecureSum(const Value& function);
bool AccumulatesModularSum(const Value& function);

absl::StatusOr<Value> CallSecureSumPart(const Computation& part, std::optional<Value> argument);

// Logs, once a process, that the secure intrinsics give no secrecy here.
void WarnOfNoSecrecy();

}  // namespace muster::internal
