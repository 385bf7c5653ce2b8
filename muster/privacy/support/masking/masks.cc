#include "muster/privacy/support/masking/masks.h"

#include <openssl/evp.h>

#include <algorithm>
#include <array>
#include <utility>

#include "muster/base/status.h"

namespace muster::internal {
namespace {

// So many words get all their masks while they are in the first-level cache.
using Piece = std::array<uint64_t, 1024>;

// Adds or subtracts the term. `carry` goes on from one call to the next, and starts as false.
template <bool kSubtracts>
void Combine(Addition addition, const uint64_t* term, bool& carry, std::span<uint64_t> sum) {
  if (addition == Addition::kWordByWord) {
    for (uint64_t& word : sum) word = kSubtracts ? word - *term++ : word + *term++;
    return;
  }
  for (uint64_t& word : sum) {
    __extension__ using Wide = __int128;
    const Wide change = Wide{*term++} + carry;
    const Wide exact = kSubtracts ? word - change : word + change;
    word = static_cast<uint64_t>(exact);
    carry = exact != word;
  }
}

void Draw(EVP_CIPHER_CTX* cipher, size_t words, Piece& drawn) {
  static constexpr std::array<unsigned char, sizeof(Piece)> kZeros{};
  const int bytes = words * sizeof(uint64_t);
  int written = 0;
  // A cipher that has started has no way to fail. Going on would send a term without its mask.
  if (EVP_EncryptUpdate(cipher, reinterpret_cast<unsigned char*>(drawn.data()), &written,
                        kZeros.data(), bytes) != 1 ||
      written != bytes) {
    StopProgram("OpenSSL stopped giving a mask");
  }
}

}  // namespace

void AddWords(Addition addition, std::span<const uint64_t> term, std::span<uint64_t> sum) {
  bool carry = false;
  Combine</*kSubtracts=*/false>(addition, term.data(), carry, sum);
}

absl::Status Masks::Include(const SecretKey& seed, Sign sign) {
  // The first half of the seed is the key, and the second is where the counter starts.
  const unsigned char* const key = seed.bytes.data();
  Stream stream = {{EVP_CIPHER_CTX_new(), EVP_CIPHER_CTX_free}, sign};
  if (!stream.cipher ||
      EVP_EncryptInit(stream.cipher.get(), EVP_aes_128_ctr(), key, key + 16) != 1) {
    return Error(absl::StatusCode::kUnavailable, "OpenSSL could not start AES-128-CTR");
  }
  streams_.push_back(std::move(stream));
  return absl::OkStatus();
}

void Masks::ApplyTo(Addition addition, std::span<uint64_t> words) {
  for (Stream& stream : streams_) stream.carry = false;
  Piece drawn;
  while (!words.empty()) {
    const std::span<uint64_t> piece = words.first(std::min(drawn.size(), words.size()));
    for (Stream& stream : streams_) {
      Draw(stream.cipher.get(), piece.size(), drawn);
      const auto combine = stream.sign == Sign::kMinus ? Combine<true> : Combine<false>;
      combine(addition, drawn.data(), stream.carry, piece);
    }
    words = words.subspan(piece.size());
  }
}

}  // namespace muster::internal
