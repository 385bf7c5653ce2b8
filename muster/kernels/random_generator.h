// Random numbers for an op of one's own.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>

#include "muster/base/random_key.h"

namespace muster {

// The stream of numbers of one key, which a kernel gets from KernelContext::NextRandomKey. It is
// for one thread: in a parallel loop, give each tile a generator of `key.Derive(tile)`. It is not
// for secrets. It also works with <random>, whose distributions differ between standard libraries.
class RandomGenerator {
 public:
  using result_type = uint32_t;

  explicit RandomGenerator(const RandomKey& key) : key_(key) {}

  static constexpr result_type min() { return 0; }
  static constexpr result_type max() { return std::numeric_limits<result_type>::max(); }

  // 32 random bits.
  result_type operator()();

  // From 0 up to but not including 1.
  double Uniform();

  // With mean 0 and variance 1.
  double Normal();

 private:
  static constexpr size_t kBufferedWords = 64;

  RandomKey key_;
  uint64_t drawn_ = 0;  // The number of words given so far.
  std::array<uint32_t, kBufferedWords> words_{};
};

}  // namespace muster
