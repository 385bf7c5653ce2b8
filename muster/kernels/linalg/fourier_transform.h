#pragma once

#include <complex>
#include <cstdint>
#include <memory>
#include <span>

namespace muster::internal {

// The discrete Fourier transform of one length, in O(n log n) whatever its factors. For one thread.
class FourierTransform {
 public:
  static constexpr int64_t kMaxLength = int64_t{1} << 28;

  // `length` is from 1 to kMaxLength.
  explicit FourierTransform(int64_t length);
  ~FourierTransform();

  // In place, on that many values. The inverse divides by the length.
  void Forward(std::span<std::complex<double>> values);
  void Inverse(std::span<std::complex<double>> values);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace muster::internal
