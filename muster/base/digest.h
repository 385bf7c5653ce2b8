// Naming immutable data by its content.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

namespace muster {

enum class HashFunction : uint8_t {
  // The first 128 bits of SHA-256. Nobody can craft data that has the digest of someone else's, so
  // this is the one for the keys of anything that sessions share.
  kSha256,
  // XXH3, which is many times faster, and guards only against accident. Files store its digests, so
  // they never change.
  kXxh3,
};

// A 128-bit hash.
struct Digest {
  uint64_t high = 0;
  uint64_t low = 0;

  static Digest Of(std::string_view bytes, HashFunction function = HashFunction::kSha256);

  // 32 hexadecimal digits.
  std::string ToString() const;

  friend bool operator==(const Digest&, const Digest&) = default;
  template <typename H>
  friend H AbslHashValue(H state, const Digest& digest) {
    return H::combine(std::move(state), digest.low);
  }
};

// Digests a series of fields. Different series give different inputs to the hash, because texts
// carry their length.
class Digester {
 public:
  explicit Digester(HashFunction function = HashFunction::kSha256) : function_(function) {}

  Digester& AddNumber(uint64_t number);
  Digester& AddText(std::string_view text);
  Digester& AddDigest(const Digest& digest) { return AddNumber(digest.high).AddNumber(digest.low); }
  Digest Finish() const;

 private:
  void Append(const void* bytes, size_t size);

  HashFunction function_;
  std::array<char, 512> buffer_;
  size_t used_ = 0;
};

}  // namespace muster
