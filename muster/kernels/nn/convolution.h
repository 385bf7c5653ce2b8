// Two-dimensional convolutions and their gradients. They work on TensorFlow's own layouts, so no
// tensor is reordered between ops. No tensor here may be empty.
#pragma once

#include <algorithm>
#include <cstdint>

#include "muster/kernels/nn/window.h"
#include "muster/kernels/products/product.h"
#include "muster/values/support/dispatch.h"

namespace muster::internal {

// The filter is [height, width, channels / groups, depth]. Each group of input channels feeds one
// group of output channels.
struct Convolution : Window {
  int64_t depth;  // The channels of the output.
  int64_t groups;
  // Whether the padding counts as zeros that must be multiplied. See padding_products.h.
  bool multiplies_padding = false;

  int64_t group_channels() const { return channels / groups; }
  int64_t group_depth() const { return depth / groups; }
  Shape FilterShape() const { return {rows.taps, columns.taps, group_channels(), depth}; }
  double CountOperations() const {
    return CountTaps() * static_cast<double>(group_channels() * depth);
  }

  bool ReadsPadding() const {
    return rows.padding > 0 || columns.padding > 0 || rows.Extent() > rows.input ||
           columns.Extent() > columns.input;
  }

  // The part of the padded images that the windows cover.
  Shape PaddedShape() const { return {batch, rows.Extent(), columns.Extent(), channels}; }

  // Calls visit(offset in an image, offset in a padded image, length) for each row in both.
  template <typename Visit>
  void ForEachCoveredRow(Visit visit) const {
    const int64_t height = std::min(rows.input, rows.Extent() - rows.padding);
    const int64_t width = std::min(columns.input, columns.Extent() - columns.padding);
    for (int64_t y = 0; y < height && width > 0; ++y) {
      visit(y * columns.input * channels,
            ((y + rows.padding) * columns.Extent() + columns.padding) * channels, width * channels);
    }
  }

  template <typename T>
  absl::StatusOr<Tensor> Pad(const T* x) const {
    MUSTER_ASSIGN_OR_RETURN(Tensor padded, Tensor::Zeros(kDTypeOf<T>, PaddedShape()));
    for (int64_t image = 0; image < batch; ++image) {
      const T* const from = x + image * rows.input * columns.input * channels;
      T* const to = padded.mutable_data<T>() + image * (padded.size() / batch);
      ForEachCoveredRow([&](int64_t plain, int64_t in_padded, int64_t count) {
        std::copy_n(from + plain, count, to + in_padded);
      });
    }
    return padded;
  }
};

inline constexpr Elements<float, double, uint64_t> kConvolutionTypes;

// T is one of kConvolutionTypes.
template <typename T>
struct ConvolutionKernels {
  // The epilogue's addend, if there is one, is a row.
  static absl::Status Forward(const RunContext& run, const Convolution& c, const T* x,
                              const T* filter, const Epilogue<T>& epilogue, T* y);
  static absl::Status InputGradient(const RunContext& run, const Convolution& c, const T* filter,
                                    const T* dy, T* dx);
  // The epilogue's addend, if there is one, has the filter's shape. It has no ReLU.
  static absl::Status FilterGradient(const RunContext& run, const Convolution& c, const T* x,
                                     const T* dy, const Epilogue<T>& epilogue, T* dfilter);
};

// The same for kWideFloats, where each input channel is a group of its own.
template <typename T>
struct DepthwiseKernels {
  static absl::Status Forward(const RunContext& run, const Convolution& c, const T* x,
                              const T* filter, T* y);
  static absl::Status InputGradient(const RunContext& run, const Convolution& c, const T* filter,
                                    const T* dy, T* dx);
  static absl::Status FilterGradient(const RunContext& run, const Convolution& c, const T* x,
                                     const T* dy, T* dfilter);
};

}  // namespace muster::internal
