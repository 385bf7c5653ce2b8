#include "muster/privacy/secure_random.h"

#include <cmath>
#include <numeric>
#include <vector>

#include "tests/support/status.h"

namespace muster {
namespace {

using testing::Must;

SecureRandom Seeded(uint64_t seed, uint64_t stream = 0) {
  return Must(SecureRandom::Open(SecretKey::FromSeed(seed, 0), stream));
}

// Pearson's statistic, in standard deviations from its mean.
double ChiSquared(const std::vector<double>& counts, const std::vector<double>& probabilities) {
  const double total = std::reduce(counts.begin(), counts.end());
  double sum = 0;
  for (size_t i = 0; i < counts.size(); ++i) {
    sum += std::pow(counts[i] - total * probabilities[i], 2) / (total * probabilities[i]);
  }
  const auto freedom = static_cast<double>(counts.size() - 1);
  return std::abs(sum - freedom) / std::sqrt(2 * freedom);
}

double ChiSquaredOfUniform(const std::vector<double>& counts) {
  return ChiSquared(counts, std::vector(counts.size(), 1 / static_cast<double>(counts.size())));
}

TEST_CASE("A stream is AES-256 of its counter") {
  // A key of zeros encrypts a block of zeros to dc95c078a2408989ad48a21492842087.
  SecureRandom random = Seeded(0);
  CHECK(random.Bits() == 0x898940a278c095dc);
  CHECK(random.Bits() == 0x8720849214a248ad);
  CHECK(Seeded(0, 1).Bits() != Seeded(0).Bits());
  CHECK(Seeded(1).Bits() != Seeded(0).Bits());
  CHECK(Must(SecretKey::Fresh()).bytes != Must(SecretKey::Fresh()).bytes);
}

TEST_CASE("Bounded numbers and coins have their distributions") {
  SecureRandom random = Seeded(1);
  // With this limit, a plain remainder would give the lowest third twice as often.
  constexpr uint64_t kThird = uint64_t{1} << 62;
  std::vector<double> thirds(3);
  std::vector<double> coins(2);
  for (int i = 0; i < 100'000; ++i) {
    ++thirds.at(random.Below(3 * kThird) / kThird);
    ++coins[random.Bernoulli(0.03) ? 1 : 0];
  }
  CHECK(ChiSquaredOfUniform(thirds) < 4);
  CHECK(ChiSquared(coins, {0.97, 0.03}) < 4);
  CHECK(random.Bernoulli(1));
  CHECK_FALSE(random.Bernoulli(0));
}

TEST_CASE("Gaussian integers have the normal distribution, down to their lowest bits") {
  constexpr int kSamples = 8'000'000;
  // The cells are a quarter as wide as the sampler's bins, and the outermost take the tails.
  constexpr int kCellsInDeviation = 64;
  constexpr int kHalf = 4 * kCellsInDeviation;
  constexpr int64_t kCell = SecureRandom::kGaussianScale / kCellsInDeviation;
  SecureRandom random = Seeded(2);
  std::vector<double> cells(2 * kHalf);
  std::vector<double> quarters(4);
  std::vector<double> lowest_bytes(256);
  double squares = 0;
  double fourths = 0;
  double products = 0;
  double previous = 0;
  for (int i = 0; i < kSamples; ++i) {
    const int64_t sample = random.Gaussian();
    ++cells[std::clamp<int64_t>((sample + kHalf * kCell) / kCell, 0, 2 * kHalf - 1)];
    ++quarters[std::abs(sample) / kCell % 4];
    ++lowest_bytes[sample & 255];
    const double z = static_cast<double>(sample) / SecureRandom::kGaussianScale;
    squares += z * z;
    fourths += z * z * z * z;
    products += z * previous;
    previous = z;
  }
  const auto above = [](int cell) { return std::erfc(cell / (kCellsInDeviation * M_SQRT2)) / 2; };
  std::vector<double> of_cells(2 * kHalf);
  std::vector<double> of_quarters(4);
  for (int cell = 0; cell < 4 * kHalf; ++cell) {
    const double probability = above(cell) - above(cell + 1);
    of_cells[kHalf + std::min(cell, kHalf - 1)] += probability;
    of_cells[kHalf - 1 - std::min(cell, kHalf - 1)] += probability;
    of_quarters[cell % 4] += 2 * probability;
  }
  CHECK(ChiSquared(cells, of_cells) < 4);
  // Without the step of rejection, the quarters of a bin would be equally likely.
  CHECK(ChiSquared(quarters, of_quarters) < 4);
  CHECK(ChiSquaredOfUniform(quarters) > 100);
  CHECK(ChiSquaredOfUniform(lowest_bytes) < 4);
  const double four_errors = 4 / std::sqrt(kSamples);
  CHECK(squares / kSamples == Approx(1).margin(four_errors * std::sqrt(2)));
  CHECK(fourths / kSamples == Approx(3).margin(four_errors * std::sqrt(96)));
  CHECK(products / kSamples == Approx(0).margin(four_errors));
}

}  // namespace
}  // namespace muster
