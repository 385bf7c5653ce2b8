// Masks, and the arithmetic on 64-bit words under which they cancel.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "muster/privacy/secure_random.h"

struct evp_cipher_ctx_st;

namespace muster::internal {

enum class Addition : uint8_t {
  // The words are one integer, the least significant first. The last carry is dropped.
  kWithCarries,
  // Each word is modulo 2^64 by itself, which is faster. Where no number spans two words, it gives
  // the same sum once the masks have cancelled.
  kWordByWord,
};

// The two have the same length.
void AddWords(Addition addition, std::span<const uint64_t> term, std::span<uint64_t> sum);

// A mask is a seed's stream of AES-128-CTR, which is as strong as the X25519 that agrees on seeds.
class Masks {
 public:
  enum class Sign : uint8_t { kPlus, kMinus };

  // Fails with UNAVAILABLE if OpenSSL lacks the cipher.
  absl::Status Include(const SecretKey& seed, Sign sign);

  // Adds or subtracts the next words of each mask.
  void ApplyTo(Addition addition, std::span<uint64_t> words);

 private:
  struct Stream {
    std::unique_ptr<evp_cipher_ctx_st, void (*)(evp_cipher_ctx_st*)> cipher;
    Sign sign;
    bool carry = false;
  };

  std::vector<Stream> streams_;
};

}  // namespace muster::internal
