#include "muster/kernels/random/philox.h"

#include <cassert>

#include "muster/kernels/math/vector_width.h"
#include "muster/kernels/support/random_streams.h"

namespace muster::internal {
namespace {

constexpr int kRounds = 10;
constexpr uint64_t kFirstMultiplier = 0xD2511F53;
constexpr uint64_t kSecondMultiplier = 0xCD9E8D57;
constexpr uint32_t kFirstKeyStep = 0x9E3779B9;
constexpr uint32_t kSecondKeyStep = 0xBB67AE85;

uint32_t Low(uint64_t value) { return static_cast<uint32_t>(value); }
uint32_t High(uint64_t value) { return static_cast<uint32_t>(value >> 32); }
uint64_t Pair(uint32_t low, uint32_t high) { return uint64_t{high} << 32 | low; }

// Makes kLanes consecutive blocks side by side, so that the compiler can use vector registers.
template <int kLanes>
[[gnu::always_inline]] inline void MakeBlocks(uint64_t key, absl::uint128 counter, uint32_t* out) {
  std::array<uint32_t, kLanes> a;
  std::array<uint32_t, kLanes> b;
  std::array<uint32_t, kLanes> c;
  std::array<uint32_t, kLanes> d;
  const uint64_t first_low = absl::Uint128Low64(counter);
  for (int lane = 0; lane < kLanes; ++lane) {
    const uint64_t low = first_low + lane;
    const uint64_t high = absl::Uint128High64(counter) + (low < first_low ? 1 : 0);
    a[lane] = Low(low);
    b[lane] = High(low);
    c[lane] = Low(high);
    d[lane] = High(high);
  }
  for (uint32_t round = 0; round < kRounds; ++round) {
    const uint32_t first_key = Low(key) + round * kFirstKeyStep;
    const uint32_t second_key = High(key) + round * kSecondKeyStep;
    for (int lane = 0; lane < kLanes; ++lane) {
      const uint64_t first = kFirstMultiplier * a[lane];
      const uint64_t second = kSecondMultiplier * c[lane];
      a[lane] = High(second) ^ b[lane] ^ first_key;
      b[lane] = Low(second);
      c[lane] = High(first) ^ d[lane] ^ second_key;
      d[lane] = Low(first);
    }
  }
  for (int lane = 0; lane < kLanes; ++lane, out += Philox::kBlockWords) {
    out[0] = a[lane];
    out[1] = b[lane];
    out[2] = c[lane];
    out[3] = d[lane];
  }
}

void MakeManyBlocks(uint64_t key, absl::uint128 counter, size_t count, uint32_t* out) {
  constexpr int kLanes = 32;
  size_t done = 0;
  for (; done + kLanes <= count; done += kLanes) {
    MakeBlocks<kLanes>(key, counter + done, out + done * Philox::kBlockWords);
  }
  for (; done < count; ++done) MakeBlocks<1>(key, counter + done, out + done * Philox::kBlockWords);
}

}  // namespace

Philox Philox::FromStatelessSeeds(int64_t seed, int64_t seed2) {
  Block mixed;
  Philox(kSeedScramblingKey, absl::MakeUint128(seed2, seed)).Fill(mixed);
  return {Pair(mixed[0], mixed[1]), absl::MakeUint128(Pair(mixed[2], mixed[3]), 0)};
}

void Philox::Fill(std::span<uint32_t> words) {
  assert(words.size() % kBlockWords == 0);
  const size_t count = words.size() / kBlockWords;
  static const auto make_blocks = Widest<MakeManyBlocks>();
  make_blocks(key_, counter_, count, words.data());
  counter_ += count;
}

}  // namespace muster::internal
