// The cryptography of secure aggregation. Each function is a few calls of OpenSSL.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "muster/privacy/secure_random.h"

namespace muster::internal {

// The SHA-256 of a series of fields. Different series give different inputs to the hash.
class Transcript {
 public:
  // `purpose` keeps a hash that was made for one use from serving another.
  explicit Transcript(std::string_view purpose) { Add(purpose); }

  Transcript& Add(std::string_view bytes);
  Transcript& Add(int64_t number);
  template <typename First, typename Second, typename... Rest>
  Transcript& Add(const First& first, const Second& second, const Rest&... rest) {
    return Add(first).Add(second, rest...);
  }
  std::string Finish() const;

 private:
  std::string fields_;
};

// The 32 bytes of the X25519 public key.
absl::StatusOr<std::string> PublicKeyOf(const SecretKey& secret);

// X25519 and then HKDF-SHA-256. Two parties that give the same `purpose` get the same key. Fails
// with INVALID_ARGUMENT for a public key that is malformed or of low order.
absl::StatusOr<SecretKey> AgreeOnKey(const SecretKey& secret, std::string_view public_key,
                                     std::string_view purpose);

// AES-256-GCM with a fixed nonce, so a key must encrypt only one message. Decrypt fails with
// INVALID_ARGUMENT if the message was changed or has another key.
absl::StatusOr<std::string> EncryptOnce(const SecretKey& key, std::string_view plaintext);
absl::StatusOr<std::string> Decrypt(const SecretKey& key, std::string_view ciphertext);

}  // namespace muster::internal
