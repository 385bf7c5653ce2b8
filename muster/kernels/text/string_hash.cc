#include "muster/kernels/text/string_hash.h"

#include <array>
#include <bit>

namespace muster::internal {
namespace {

constexpr size_t kWordBytes = sizeof(uint64_t);

// Takes a little-endian word from the front, or all that is left.
uint64_t TakeWord(std::string_view& bytes) {
  uint64_t word = 0;
  bytes.remove_prefix(bytes.copy(reinterpret_cast<char*>(&word), kWordBytes));
  return word;
}

void SipRounds(int count, std::array<uint64_t, 4>& state) {
  const auto mix = [](uint64_t& sum, uint64_t& term, int bits) {
    sum += term;
    term = std::rotl(term, bits) ^ sum;
  };
  auto& [a, b, c, d] = state;
  for (int round = 0; round < count; ++round) {
    mix(a, b, 13);
    mix(c, d, 16);
    a = std::rotl(a, 32);
    mix(c, b, 17);
    mix(a, d, 21);
    c = std::rotl(c, 32);
  }
}

}  // namespace

uint64_t MurmurHash(std::string_view bytes) {
  constexpr uint64_t kSeed = 0xDECAFCAFFE;
  constexpr uint64_t kMultiplier = 0xC6A4A7935BD1E995;
  const auto fold = [](uint64_t word) { return word ^ word >> 47; };
  uint64_t hash = kSeed ^ bytes.size() * kMultiplier;
  while (bytes.size() >= kWordBytes) {
    hash = (hash ^ fold(TakeWord(bytes) * kMultiplier) * kMultiplier) * kMultiplier;
  }
  if (!bytes.empty()) hash = (hash ^ TakeWord(bytes)) * kMultiplier;
  return fold(fold(hash) * kMultiplier);
}

uint64_t SipHash(uint64_t key_low, uint64_t key_high, std::string_view bytes) {
  std::array<uint64_t, 4> state = {key_low ^ 0x736F6D6570736575, key_high ^ 0x646F72616E646F6D,
                                   key_low ^ 0x6C7967656E657261, key_high ^ 0x7465646279746573};
  const auto absorb = [&](uint64_t word) {
    state[3] ^= word;
    SipRounds(2, state);
    state[0] ^= word;
  };
  const uint64_t length = bytes.size();
  while (bytes.size() >= kWordBytes) absorb(TakeWord(bytes));
  absorb(TakeWord(bytes) | length << 56);
  state[2] ^= 0xFF;
  SipRounds(4, state);
  return state[0] ^ state[1] ^ state[2] ^ state[3];
}

}  // namespace muster::internal
