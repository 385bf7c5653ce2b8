#include <algorithm>

#include "muster/kernels/nn/compute_type.h"
#include "muster/kernels/nn/convolution.h"

namespace muster::internal {
namespace {

// Calls term(input, filter, output) with the three offsets of each multiplication in one image.
template <typename T, typename Term>
void ForEachTerm(const RunContext& run, const Convolution& c, int64_t image, Term term) {
  RunVectorized<T>([&run, &c, image, term, channels = c.channels, depth = c.depth] {
    const int64_t multiplier = depth / channels;
    c.ForEach(image, run.cancel, [&](int64_t output, const Taps& taps) {
      taps.ForEach([&](int64_t input, int64_t tap) {
        if (multiplier == 1) {
          for (int64_t i = 0; i < depth; ++i) {
            term(input * depth + i, tap * depth + i, output * depth + i);
          }
          return;
        }
        for (int64_t i = 0; i < channels; ++i) {
          for (int64_t j = i * multiplier; j < (i + 1) * multiplier; ++j) {
            term(input * channels + i, tap * depth + j, output * depth + j);
          }
        }
      });
    });
  });
}

}  // namespace

template <typename T>
absl::Status DepthwiseKernels<T>::Forward(const RunContext& run, const Convolution& c, const T* x,
                                          const T* filter, T* y) {
  const int64_t size = c.rows.output * c.columns.output * c.depth;
  return ForEachTile(run, c.batch, c.CountOperations(), [&](int64_t image) {
    std::fill_n(y + image * size, size, T());
    ForEachTerm<T>(run, c, image,
                   [=](int64_t i, int64_t f, int64_t o) { y[o] += x[i] * filter[f]; });
  });
}

template <typename T>
absl::Status DepthwiseKernels<T>::InputGradient(const RunContext& run, const Convolution& c,
                                                const T* filter, const T* dy, T* dx) {
  const int64_t size = c.rows.input * c.columns.input * c.channels;
  return ForEachTile(run, c.batch, c.CountOperations(), [&](int64_t image) {
    std::fill_n(dx + image * size, size, T());
    ForEachTerm<T>(run, c, image,
                   [=](int64_t i, int64_t f, int64_t o) { dx[i] += dy[o] * filter[f]; });
  });
}

template <typename T>
absl::Status DepthwiseKernels<T>::FilterGradient(const RunContext& run, const Convolution& c,
                                                 const T* x, const T* dy, T* dfilter) {
  std::fill_n(dfilter, c.rows.taps * c.columns.taps * c.depth, T());
  for (int64_t image = 0; image < c.batch; ++image) {
    ForEachTerm<T>(run, c, image,
                   [=](int64_t i, int64_t f, int64_t o) { dfilter[f] += x[i] * dy[o]; });
  }
  return run.cancel.status();
}

template struct DepthwiseKernels<float>;
template struct DepthwiseKernels<double>;

}  // namespace muster::internal
