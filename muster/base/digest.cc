#include "muster/base/digest.h"

#include <xxhash.h>

#include <cstring>

#include "absl/strings/str_format.h"

namespace muster {

Digest Digest::Of(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return {hash.high64, hash.low64};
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
  if (text.size() > kLongestCopied) return AddDigest(Digest::Of(text));
  if (!text.empty()) Append(text.data(), text.size());
  return *this;
}

Digest Digester::Finish() const { return Digest::Of({buffer_.data(), used_}); }

}  // namespace muster
