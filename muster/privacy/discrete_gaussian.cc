// Samples the discrete Gaussian by rejection. The magnitudes up to 16 standard deviations are cut
// into 256 bins. A proposal picks a bin by the density at its lower edge, and a magnitude uniformly
// within it. It is accepted with the ratio of its own density to the edge's, 39 times in 40.
#include <algorithm>
#include <array>
#include <cstdint>

#include <boost/multiprecision/cpp_int.hpp>

#include "muster/privacy/secure_random.h"

namespace muster {
namespace {

constexpr int kBins = 256;

// One random word usually decides a sample. These are its fields, after the sign.
constexpr int kPrefixBits = 16;  // The first bits of the number that picks the bin.
constexpr int kOffsetBits = 27;  // The place in the bin.
constexpr int kTrialBits = 20;   // The first bits of the number that decides on acceptance.

// The exponent of an acceptance is a multiple of 1 / (2 * scale^2), which is 2^-63.
constexpr int kExponentBits = 63;
static_assert(SecureRandom::kGaussianScale == int64_t{16} << kOffsetBits);
static_assert(kExponentBits == 2 * (kOffsetBits + 4) + 1);

// A number from 0 to 1 in 256 bits, the highest word first.
using Fraction = std::array<uint64_t, 4>;

struct BinTable {
  // ends[b] is the probability of the bins up to b. The last bin takes the rest.
  std::array<Fraction, kBins - 1> ends;
  // The bin of the least number that has each prefix, and then the last bin.
  std::array<uint8_t, (1 << kPrefixBits) + 1> by_prefix;

  uint8_t BinOf(const Fraction& number) const {
    return static_cast<uint8_t>(std::ranges::upper_bound(ends, number) - ends.begin());
  }
};

BinTable MakeBinTable() {
  // Fixed-point numbers, with 64 more bits after the point than the table keeps.
  using Fixed = boost::multiprecision::uint1024_t;
  constexpr int kPoint = 320;
  const Fixed one = Fixed(1) << kPoint;

  // The density at the edge of bin b is ratio^(b^2), where ratio is exp(-1/512).
  Fixed inverse_ratio = 0;
  Fixed term = one;
  for (int n = 1; term != 0; ++n) {
    inverse_ratio += term;
    term /= 512 * n;
  }
  const Fixed ratio = (one << kPoint) / inverse_ratio;
  const Fixed ratio_squared = (ratio * ratio) >> kPoint;
  std::array<Fixed, kBins> sums;
  Fixed total = 0;
  Fixed density = one;
  Fixed step = ratio;
  for (Fixed& sum : sums) {
    total += density;
    sum = total;
    density = (density * step) >> kPoint;
    step = (step * ratio_squared) >> kPoint;
  }

  BinTable table;
  for (int bin = 0; bin < kBins - 1; ++bin) {
    const Fixed end = (sums[bin] << 256) / total;
    for (int word = 0; word < 4; ++word) {
      table.ends[bin][word] = static_cast<uint64_t>((end >> (192 - 64 * word)) & UINT64_MAX);
    }
  }
  for (uint64_t prefix = 0; prefix < (1 << kPrefixBits); ++prefix) {
    table.by_prefix[prefix] = table.BinOf({prefix << (64 - kPrefixBits)});
  }
  table.by_prefix.back() = kBins - 1;
  return table;
}

// Removes the lowest `count` bits from `word`, and gives them.
uint64_t Take(uint64_t& word, int count) {
  const uint64_t bits = word & ((uint64_t{1} << count) - 1);
  word >>= count;
  return bits;
}

uint64_t DrawBin(uint64_t prefix, SecureRandom& random) {
  static const BinTable table = MakeBinTable();
  if (table.by_prefix[prefix] == table.by_prefix[prefix + 1]) return table.by_prefix[prefix];
  const uint64_t first = (prefix << (64 - kPrefixBits)) | (random.Bits() >> kPrefixBits);
  return table.BinOf({first, random.Bits(), random.Bits(), random.Bits()});
}

// True with probability exactly exp(-x), for x = exponent / 2^63 below 1. Trial k succeeds with
// probability x / k, and the answer is whether the first to fail is odd (Canonne et al., 2020).
bool Accepts(uint64_t exponent, uint64_t first_bits, SecureRandom& random) {
  constexpr int kOtherBits = kExponentBits - kTrialBits;
  if (first_bits > exponent >> kOtherBits) return true;
  if (((first_bits << kOtherBits) | (random.Bits() >> (64 - kOtherBits))) >= exponent) return true;
  uint64_t trial = 2;
  while (random.Bits() >> (64 - kExponentBits) < exponent && random.Below(trial) == 0) ++trial;
  return trial % 2 == 1;
}

}  // namespace

int64_t SecureRandom::Gaussian() {
  while (true) {
    uint64_t word = Bits();
    const auto sign = 1 - 2 * static_cast<int64_t>(Take(word, 1));
    const uint64_t edge = DrawBin(Take(word, kPrefixBits), *this) << kOffsetBits;
    const uint64_t offset = Take(word, kOffsetBits);
    const auto magnitude = static_cast<int64_t>(edge + offset);
    // Zero would otherwise come with both signs, and so twice as often as it should.
    if (magnitude == 0 && sign < 0) continue;
    if (Accepts(offset * (2 * edge + offset), Take(word, kTrialBits), *this)) {
      return sign * magnitude;
    }
  }
}

}  // namespace muster
