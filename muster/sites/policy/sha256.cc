#include "muster/sites/policy/sha256.h"

#include <openssl/sha.h>

#include <array>

#include "absl/strings/escaping.h"
#include "muster/base/status.h"

namespace muster::internal {

std::string Sha256Hex(std::string_view bytes) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> hash{};
  SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), hash.data());
  return absl::BytesToHexString({reinterpret_cast<const char*>(hash.data()), hash.size()});
}

absl::Status CheckIsSha256Hex(std::string_view text) {
  const bool is_hex = text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
  if (is_hex && text.size() == kSha256Digits) return absl::OkStatus();
  return InvalidArgument(Quote(text), " is not a whole digest, which has ", kSha256Digits,
                         " hexadecimal digits");
}

}  // namespace muster::internal
