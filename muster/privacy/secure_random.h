// Random numbers that nobody can predict, for the noise and the cohorts of a private run.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"

namespace muster {

// Decides the numbers of any number of SecureRandom streams.
struct SecretKey {
  // From the operating system's entropy. Fails with UNAVAILABLE if it gives none.
  static absl::StatusOr<SecretKey> Fresh();

  // For experiments that must repeat. Whoever knows or guesses the seed knows every number.
  static SecretKey FromSeed(uint64_t seed, uint64_t round);

  std::array<unsigned char, 32> bytes{};
};

// One stream of AES-256 in counter mode. The streams of a key are independent of each other, and
// give the same numbers on every processor. Use it on one thread at a time.
class SecureRandom {
 public:
  // Fails with UNAVAILABLE if OpenSSL lacks the cipher.
  static absl::StatusOr<SecureRandom> Open(const SecretKey& key, uint64_t stream);

  // 64 uniform bits.
  uint64_t Bits() {
    if (next_ == block_.size()) Refill();
    return block_[next_++];
  }

  // Exactly uniform from 0 to `limit` - 1. The limit must be positive.
  uint64_t Below(uint64_t limit);

  // True with this probability, rounded down to a multiple of 2^-64.
  bool Bernoulli(double probability);

  // An integer k with probability proportional to exp(-k^2 / (2 * kGaussianScale^2)).
  //
  // A floating-point sampler can give only some numbers, and those gaps reveal what the noise was
  // added to (Mironov, 2012; Jin et al., 2022). This one uses integers alone. It is within 2^-180
  // of the discrete Gaussian in total variation. The time that it takes depends on the result.
  int64_t Gaussian();
  static constexpr int64_t kGaussianScale = int64_t{1} << 31;

 private:
  struct Cipher;
  struct FreeCipher {
    void operator()(Cipher* cipher) const;
  };
  static constexpr size_t kBlockWords = 512;

  SecureRandom() = default;
  void Refill();

  std::unique_ptr<Cipher, FreeCipher> cipher_;
  std::array<uint64_t, kBlockWords> block_{};
  size_t next_ = kBlockWords;
};

}  // namespace muster
