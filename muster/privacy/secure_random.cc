#include "muster/privacy/secure_random.h"

#include <openssl/evp.h>
#include <unistd.h>

#include <cerrno>
#include <cmath>
#include <cstring>

#include <boost/endian/conversion.hpp>

#include "muster/base/status.h"

namespace muster {

absl::StatusOr<SecretKey> SecretKey::Fresh() {
  SecretKey key;
  if (getentropy(key.bytes.data(), key.bytes.size()) != 0) {
    return Error(absl::StatusCode::kUnavailable,
                 "the operating system gave no random numbers: ", std::strerror(errno));
  }
  return key;
}

SecretKey SecretKey::FromSeed(uint64_t seed, uint64_t round) {
  SecretKey key;
  boost::endian::store_little_u64(key.bytes.data(), seed);
  boost::endian::store_little_u64(key.bytes.data() + sizeof(seed), round);
  return key;
}

struct SecureRandom::Cipher {
  EVP_CIPHER_CTX* context = EVP_CIPHER_CTX_new();
};

void SecureRandom::FreeCipher::operator()(Cipher* cipher) const {
  EVP_CIPHER_CTX_free(cipher->context);
  delete cipher;
}

absl::StatusOr<SecureRandom> SecureRandom::Open(const SecretKey& key, uint64_t stream) {
  // The cipher counts in the lower half, so no stream runs into the next.
  std::array<unsigned char, 16> counter{};
  boost::endian::store_big_u64(counter.data(), stream);
  SecureRandom random;
  random.cipher_.reset(new Cipher);
  EVP_CIPHER_CTX* const context = random.cipher_->context;
  if (context == nullptr || EVP_EncryptInit_ex(context, EVP_aes_256_ctr(), nullptr,
                                               key.bytes.data(), counter.data()) != 1) {
    return Error(absl::StatusCode::kUnavailable, "OpenSSL could not start AES-256-CTR");
  }
  return random;
}

void SecureRandom::Refill() {
  block_.fill(0);
  auto* const bytes = reinterpret_cast<unsigned char*>(block_.data());
  int written = 0;
  // A cipher that has started has no way to fail. Going on with zeros would mean no noise.
  if (EVP_EncryptUpdate(cipher_->context, bytes, &written, bytes, sizeof(block_)) != 1 ||
      written != sizeof(block_)) {
    StopProgram("OpenSSL stopped giving random numbers");
  }
  for (uint64_t& word : block_) boost::endian::little_to_native_inplace(word);
  next_ = 0;
}

uint64_t SecureRandom::Below(uint64_t limit) {
  // Without the first 2^64 mod limit words, each remainder is as likely as any other.
  const uint64_t uneven = -limit % limit;
  uint64_t word = Bits();
  while (word < uneven) word = Bits();
  return word % limit;
}

bool SecureRandom::Bernoulli(double probability) {
  if (probability >= 1) return true;
  return probability > 0 && Bits() < static_cast<uint64_t>(std::ldexp(probability, 64));
}

}  // namespace muster
