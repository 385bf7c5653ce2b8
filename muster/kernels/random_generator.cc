#include "muster/kernels/random_generator.h"

#include <cmath>
#include <numbers>

#include "muster/kernels/random/philox.h"

namespace muster {

using internal::Philox;

RandomGenerator::result_type RandomGenerator::operator()() {
  const size_t position = drawn_ % kBufferedWords;
  if (position == 0) Philox::FromKey(key_).Skipped(drawn_ / Philox::kBlockWords).Fill(words_);
  ++drawn_;
  return words_[position];
}

double RandomGenerator::Uniform() {
  const uint64_t high = (*this)();
  const uint64_t low = (*this)();
  constexpr int kDigits = std::numeric_limits<double>::digits;
  return std::ldexp(static_cast<double>((high << 32 | low) >> (64 - kDigits)), -kDigits);
}

// The transform of Box and Muller. Subtracting from 1 keeps the logarithm away from 0.
double RandomGenerator::Normal() {
  const double radius = std::sqrt(-2 * std::log(1 - Uniform()));
  return radius * std::cos(2 * std::numbers::pi * Uniform());
}

}  // namespace muster
