// Whole SHA-256 digests. Those of base/digest.h are cut to 128 bits, and someone who writes both
// inputs can make two of those collide in 2^64 steps.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace muster::internal {

inline constexpr size_t kSha256Digits = 64;

// In lower-case hexadecimal.
std::string Sha256Hex(std::string_view bytes);

// Fails with INVALID_ARGUMENT unless the text has that form.
absl::Status CheckIsSha256Hex(std::string_view text);

}  // namespace muster::internal
