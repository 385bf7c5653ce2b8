// Shamir's secret sharing, byte by byte in GF(256), the field of AES.
#pragma once

#include <map>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/privacy/secure_random.h"

namespace muster::internal {

// Holder i has the polynomial's value at i + 1, and the field has 255 points beside zero.
inline constexpr int kMostShares = 255;

using SecretShare = decltype(SecretKey::bytes);

// A share for each holder. Any `threshold` of them give the secret, and fewer tell nothing of it.
absl::StatusOr<std::vector<SecretShare>> SplitSecret(const SecretKey& secret, int holders,
                                                     int threshold);

// From shares by their holders' numbers. Too few shares, or a wrong one, give a wrong secret.
SecretKey RecoverSecret(const std::map<int, SecretShare>& shares);

}  // namespace muster::internal
