#include "muster/base/digest.h"

// OpenSSL 3 deprecates SHA256_Init, but its replacement allocates and takes locks, which costs
// several times as much as hashing the few bytes of a type.
#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/sha.h>
#include <xxhash.h>

#include <cstring>

#include <boost/endian/conversion.hpp>

#include "absl/strings/str_format.h"

namespace muster {

Digest Digest::Of(std::string_view bytes, HashFunction function) {
  if (function == HashFunction::kXxh3) {
    const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
    return {hash.high64, hash.low64};
  }
  SHA256_CTX context;
  SHA256_Init(&context);
  SHA256_Update(&context, bytes.data(), bytes.size());
  std::array<unsigned char, SHA256_DIGEST_LENGTH> hash;
  SHA256_Final(hash.data(), &context);
  return {boost::endian::load_big_u64(hash.data()), boost::endian::load_big_u64(hash.data() + 8)};
}

std::string Digest::ToString() const { return absl::StrFormat("%016x%016x", high, low); }

void Digester::Append(const void* bytes, size_t size) {
  if (used_ + size > buffer_.size()) {
    const Digest so_far = Finish();
    std::memcpy(buffer_.data(), &so_far, sizeof(so_far));
    used_ = sizeof(so_far);
  }
  std::memcpy(buffer_.data() + used_, bytes, size);
  used_ += size;
}

Digester& Digester::AddNumber(uint64_t number) {
  Append(&number, sizeof(number));
  return *this;
}

Digester& Digester::AddText(std::string_view text) {
  constexpr size_t kLongestCopied = 128;
  AddNumber(text.size());
  if (text.size() > kLongestCopied) return AddDigest(Digest::Of(text, function_));
  if (!text.empty()) Append(text.data(), text.size());
  return *this;
}

Digest Digester::Finish() const { return Digest::Of({buffer_.data(), used_}, function_); }

}  // namespace muster
