#include "muster/privacy/support/masking/primitives.h"

#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/kdf.h>
#include <openssl/sha.h>

#include <array>
#include <memory>

#include "muster/base/status.h"

namespace muster::internal {
namespace {

using Key = std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)>;
using KeyContext = std::unique_ptr<EVP_PKEY_CTX, decltype(&EVP_PKEY_CTX_free)>;
using CipherContext = std::unique_ptr<EVP_CIPHER_CTX, decltype(&EVP_CIPHER_CTX_free)>;

constexpr size_t kPublicKeyBytes = 32;
constexpr size_t kTagBytes = 16;
constexpr std::array<unsigned char, 12> kNonce{};

const unsigned char* Bytes(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}
unsigned char* MutableBytes(std::string& text) {
  return reinterpret_cast<unsigned char*>(text.data());
}

// OpenSSL keeps its errors in a queue of the thread, where TLS would later take them for its own.
absl::Status Failure(absl::StatusCode code, std::string_view message) {
  ERR_clear_error();
  return Error(code, message);
}

Key ExchangeKey(const SecretKey& secret) {
  return {EVP_PKEY_new_raw_private_key(EVP_PKEY_X25519, nullptr, secret.bytes.data(),
                                       secret.bytes.size()),
          EVP_PKEY_free};
}

absl::StatusOr<SecretKey> Hkdf(const SecretKey& material, std::string_view purpose) {
  const KeyContext context(EVP_PKEY_CTX_new_id(EVP_PKEY_HKDF, nullptr), EVP_PKEY_CTX_free);
  SecretKey key;
  size_t size = key.bytes.size();
  if (!context || EVP_PKEY_derive_init(context.get()) != 1 ||
      EVP_PKEY_CTX_set_hkdf_md(context.get(), EVP_sha256()) != 1 ||
      EVP_PKEY_CTX_set1_hkdf_key(context.get(), material.bytes.data(), material.bytes.size()) !=
          1 ||
      EVP_PKEY_CTX_add1_hkdf_info(context.get(), Bytes(purpose), purpose.size()) != 1 ||
      EVP_PKEY_derive(context.get(), key.bytes.data(), &size) != 1) {
    return Failure(absl::StatusCode::kUnavailable, "OpenSSL could not run HKDF");
  }
  return key;
}

}  // namespace

Transcript& Transcript::Add(std::string_view bytes) {
  fields_ += Concat(bytes.size(), ":", bytes);
  return *this;
}

Transcript& Transcript::Add(int64_t number) { return Add(Concat(number)); }

std::string Transcript::Finish() const {
  std::string hash(SHA256_DIGEST_LENGTH, '\0');
  if (SHA256(Bytes(fields_), fields_.size(), MutableBytes(hash)) == nullptr) {
    StopProgram("OpenSSL could not compute SHA-256");
  }
  return hash;
}

absl::StatusOr<std::string> PublicKeyOf(const SecretKey& secret) {
  const Key key = ExchangeKey(secret);
  std::string public_key(kPublicKeyBytes, '\0');
  size_t size = public_key.size();
  if (!key || EVP_PKEY_get_raw_public_key(key.get(), MutableBytes(public_key), &size) != 1) {
    return Failure(absl::StatusCode::kUnavailable, "OpenSSL could not make an X25519 key");
  }
  return public_key;
}

absl::StatusOr<SecretKey> AgreeOnKey(const SecretKey& secret, std::string_view public_key,
                                     std::string_view purpose) {
  const Key own = ExchangeKey(secret);
  const Key other(
      EVP_PKEY_new_raw_public_key(EVP_PKEY_X25519, nullptr, Bytes(public_key), public_key.size()),
      EVP_PKEY_free);
  const KeyContext context(EVP_PKEY_CTX_new(own.get(), nullptr), EVP_PKEY_CTX_free);
  SecretKey shared;
  size_t size = shared.bytes.size();
  if (!other || !context || EVP_PKEY_derive_init(context.get()) != 1 ||
      EVP_PKEY_derive_set_peer(context.get(), other.get()) != 1 ||
      EVP_PKEY_derive(context.get(), shared.bytes.data(), &size) != 1) {
    return Failure(absl::StatusCode::kInvalidArgument, "an X25519 public key is not valid");
  }
  return Hkdf(shared, purpose);
}

absl::StatusOr<std::string> EncryptOnce(const SecretKey& key, std::string_view plaintext) {
  const CipherContext context(EVP_CIPHER_CTX_new(), EVP_CIPHER_CTX_free);
  std::string ciphertext(plaintext.size() + kTagBytes, '\0');
  unsigned char* const tag = MutableBytes(ciphertext) + plaintext.size();
  int written = 0;
  if (!context ||
      EVP_EncryptInit(context.get(), EVP_aes_256_gcm(), key.bytes.data(), kNonce.data()) != 1 ||
      EVP_EncryptUpdate(context.get(), MutableBytes(ciphertext), &written, Bytes(plaintext),
                        plaintext.size()) != 1 ||
      EVP_EncryptFinal_ex(context.get(), tag, &written) != 1 ||
      EVP_CIPHER_CTX_ctrl(context.get(), EVP_CTRL_AEAD_GET_TAG, kTagBytes, tag) != 1) {
    return Failure(absl::StatusCode::kUnavailable, "OpenSSL could not run AES-256-GCM");
  }
  return ciphertext;
}

absl::StatusOr<std::string> Decrypt(const SecretKey& key, std::string_view ciphertext) {
  if (ciphertext.size() < kTagBytes) return InvalidArgument("an encrypted message is cut short");
  const CipherContext context(EVP_CIPHER_CTX_new(), EVP_CIPHER_CTX_free);
  std::string plaintext(ciphertext.size() - kTagBytes, '\0');
  std::string tag(ciphertext.substr(plaintext.size()));
  int written = 0;
  if (!context ||
      EVP_DecryptInit(context.get(), EVP_aes_256_gcm(), key.bytes.data(), kNonce.data()) != 1 ||
      EVP_DecryptUpdate(context.get(), MutableBytes(plaintext), &written, Bytes(ciphertext),
                        plaintext.size()) != 1 ||
      EVP_CIPHER_CTX_ctrl(context.get(), EVP_CTRL_AEAD_SET_TAG, kTagBytes, tag.data()) != 1 ||
      EVP_DecryptFinal_ex(context.get(), MutableBytes(tag), &written) != 1) {
    return Failure(absl::StatusCode::kInvalidArgument, "an encrypted message is not authentic");
  }
  return plaintext;
}

}  // namespace muster::internal
