#include "muster/kernels/linalg/fourier_transform.h"

#include <algorithm>
#include <bit>
#include <numbers>
#include <vector>

#include <unsupported/Eigen/FFT>

namespace muster::internal {
namespace {

using Complex = std::complex<double>;

// Eigen spends n * p steps on each prime factor p, so it gets only lengths whose factors are small.
bool HasOnlySmallFactors(int64_t length) {
  constexpr int64_t kLargestFactor = 31;
  for (int64_t factor = 2; factor <= kLargestFactor; ++factor) {
    while (length % factor == 0) length /= factor;
  }
  return length == 1;
}

}  // namespace

// Other lengths take Bluestein's route: a convolution with a chirp, at a power of two.
struct FourierTransform::State {
  Eigen::FFT<double> fft;
  std::vector<Complex> signal;
  std::vector<Complex> spectrum;
  std::vector<Complex> chirp;  // Empty if Eigen takes the length as it is.
  std::vector<Complex> filter;
};

FourierTransform::FourierTransform(int64_t length) : state_(std::make_unique<State>()) {
  State& state = *state_;
  if (HasOnlySmallFactors(length)) return;
  const size_t padded = std::bit_ceil(static_cast<size_t>(2 * length - 1));
  state.signal.resize(padded);
  for (int64_t k = 0; k < length; ++k) {
    const auto half_turns = static_cast<double>(k * k % (2 * length)) / static_cast<double>(length);
    state.chirp.push_back(std::polar(1.0, -std::numbers::pi * half_turns));
    state.signal[k] = state.signal[(padded - k) % padded] = std::conj(state.chirp[k]);
  }
  state.fft.fwd(state.filter, state.signal);
}

FourierTransform::~FourierTransform() = default;

void FourierTransform::Forward(std::span<Complex> values) {
  if (values.size() == 1) return;
  State& state = *state_;
  state.signal.assign(values.begin(), values.end());
  if (state.chirp.empty()) {
    state.fft.fwd(values.data(), state.signal.data(), std::ssize(values));
    return;
  }
  for (size_t k = 0; k < values.size(); ++k) state.signal[k] *= state.chirp[k];
  state.signal.resize(state.filter.size());
  state.fft.fwd(state.spectrum, state.signal);
  for (size_t k = 0; k < state.filter.size(); ++k) state.spectrum[k] *= state.filter[k];
  state.fft.inv(state.signal, state.spectrum);
  for (size_t k = 0; k < values.size(); ++k) values[k] = state.signal[k] * state.chirp[k];
}

void FourierTransform::Inverse(std::span<Complex> values) {
  Forward(values);
  std::reverse(values.begin() + 1, values.end());
  for (Complex& value : values) value /= static_cast<double>(values.size());
}

}  // namespace muster::internal
