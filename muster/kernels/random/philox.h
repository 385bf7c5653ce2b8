// The Philox 4x32-10 generator of Salmon, Moraes, Dror and Shaw (2011), laid out so that it gives
// the words that TensorFlow draws from the same seeds.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "absl/numeric/int128.h"
#include "muster/base/random_key.h"

namespace muster::internal {

// A stream of 32-bit words. They come four to a block, and a block is a function of the key and of
// a 128-bit counter alone, so any part of the stream can be made without the parts before it.
class Philox {
 public:
  static constexpr int kBlockWords = 4;
  using Block = std::array<uint32_t, kBlockWords>;

  static constexpr uint64_t BlocksFor(uint64_t words) {
    return (words + kBlockWords - 1) / kBlockWords;
  }

  Philox(uint64_t key, absl::uint128 counter) : key_(key), counter_(counter) {}

  // The stream of a dataset op, such as a shuffle, with the inputs `seed` and `seed2`.
  static Philox FromSeeds(int64_t seed, int64_t seed2) {
    return {static_cast<uint64_t>(seed), absl::MakeUint128(seed2, 0)};
  }

  // The stream of a stateless op with this pair of seeds, which it scrambles first.
  static Philox FromStatelessSeeds(int64_t seed, int64_t seed2);

  static Philox FromKey(const RandomKey& key) { return {key.low, absl::MakeUint128(key.high, 0)}; }

  uint64_t key() const { return key_; }

  // That of the first block which has not been started.
  absl::uint128 counter() const { return counter_; }

  uint32_t NextWord() {
    if (used_ == kBlockWords) {
      Fill(block_);
      used_ = 0;
    }
    return block_[used_++];
  }

  // The stream that starts `blocks` blocks after counter().
  Philox Skipped(uint64_t blocks) const { return {key_, counter_ + blocks}; }

  // Writes whole blocks from counter() on, many at a time. The size must be a multiple of four.
  void Fill(std::span<uint32_t> words);

 private:
  uint64_t key_;
  absl::uint128 counter_;
  Block block_{};
  int used_ = kBlockWords;
};

}  // namespace muster::internal
