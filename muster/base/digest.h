// Naming immutable data by its content.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

namespace muster {

// A 128-bit hash (XXH3). It guards against accident, not against an adversary.
struct Digest {
  uint64_t high = 0;
  uint64_t low = 0;

  static Digest Of(std::string_view bytes);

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
  Digester& AddNumber(uint64_t number);
  Digester& AddText(std::string_view text);
  Digester& AddDigest(const Digest& digest) { return AddNumber(digest.high).AddNumber(digest.low); }
  Digest Finish() const;

 private:
  void Append(const void* bytes, size_t size);

  std::array<char, 512> buffer_;
  size_t used_ = 0;
};

}  // namespace muster
