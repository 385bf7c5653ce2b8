// The count, mean and variance of some numbers, as integers that sites can add up.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

namespace muster::internal {

// A real number is stored in fixed point, as 32-bit digits from 2^-160 up. Digits are added as
// integers, so a sum over the sites is exact, masked or not, and needs no agreement on its range.
struct Moments {
  static constexpr int kDigits = 12;
  using Digits = std::array<int64_t, kDigits>;

  // From the first kSize numbers, which AppendTo wrote, or which are sums of such.
  static constexpr int64_t kSize = 2 + 2 * kDigits;
  static Moments From(std::span<const int64_t> numbers);
  void AppendTo(std::vector<int64_t>& numbers) const;

  // These three need a count above 0. The deviation divides by that count.
  void SetSums(long double values, long double squared_deviations);
  double Mean() const;
  double Deviation() const;

  int64_t filled = 0;  // The rows that have a value.
  int64_t count = 0;   // The values in the two sums. 0 if they are withheld.
  Digits sum{};
  Digits squares{};
};

}  // namespace muster::internal
