#include "muster/privacy/support/masking/shamir.h"

#include <cstdint>

#include "muster/base/status.h"

namespace muster::internal {
namespace {

// Modulo x^8 + x^4 + x^3 + x + 1. It has no table and no branch, so its time tells nothing.
uint8_t Multiply(uint8_t a, uint8_t b) {
  uint8_t product = 0;
  for (int bit = 0; bit < 8; ++bit) {
    product ^= a & -((b >> bit) & 1);
    a = (a << 1) ^ (0x1B & -(a >> 7));
  }
  return product;
}

// a^254, since a^255 is 1.
uint8_t Inverse(uint8_t a) {
  uint8_t inverse = 1;
  for (int bit = 1; bit < 8; ++bit) {
    a = Multiply(a, a);
    inverse = Multiply(inverse, a);
  }
  return inverse;
}

uint8_t PointOf(int holder) { return holder + 1; }

}  // namespace

absl::StatusOr<std::vector<SecretShare>> SplitSecret(const SecretKey& secret, int holders,
                                                     int threshold) {
  if (threshold < 1 || threshold > holders || holders > kMostShares) {
    return InvalidArgument("a secret cannot have ", holders, " shares with threshold ", threshold);
  }
  // Horner's rule, for all holders at once. The secret is the constant term, and so comes last.
  std::vector<SecretShare> shares(holders);
  for (int degree = threshold - 1; degree >= 0; --degree) {
    MUSTER_ASSIGN_OR_RETURN(const SecretKey coefficient, degree == 0 ? secret : SecretKey::Fresh());
    for (int holder = 0; holder < holders; ++holder) {
      SecretShare& share = shares[holder];
      for (size_t i = 0; i < share.size(); ++i) {
        share[i] = Multiply(share[i], PointOf(holder)) ^ coefficient.bytes[i];
      }
    }
  }
  return shares;
}

// Lagrange's interpolation at zero. In this field, to subtract is to add, and both are XOR.
SecretKey RecoverSecret(const std::map<int, SecretShare>& shares) {
  SecretKey secret;
  for (const auto& [holder, share] : shares) {
    uint8_t numerator = 1;
    uint8_t denominator = 1;
    for (const auto& [other, unused] : shares) {
      if (other == holder) continue;
      numerator = Multiply(numerator, PointOf(other));
      denominator = Multiply(denominator, PointOf(other) ^ PointOf(holder));
    }
    const uint8_t weight = Multiply(numerator, Inverse(denominator));
    for (size_t i = 0; i < share.size(); ++i) secret.bytes[i] ^= Multiply(share[i], weight);
  }
  return secret;
}

}  // namespace muster::internal
