#pragma once

#include <cstdint>
#include <string_view>

namespace muster::internal {

// Appleby's MurmurHash64A, with the seed that TensorFlow hashes its strings with.
uint64_t MurmurHash(std::string_view bytes);

// SipHash-2-4, by Aumasson and Bernstein.
uint64_t SipHash(uint64_t key_low, uint64_t key_high, std::string_view bytes);

}  // namespace muster::internal
