// Loops over tensors whose elements belong to channels.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <string_view>
#include <vector>

#include "muster/kernels/nn/compute_type.h"

namespace muster::internal {

// A tensor of rank 2 or more, seen as [outer, count, inner]. Its channels lie along the second axis
// if they come `first`, and otherwise along the last.
struct Channels {
  Channels(const Shape& shape, bool first) {
    const int axis = first ? 1 : shape.rank() - 1;
    for (int i = 0; i < axis; ++i) outer *= shape[i];
    count = shape[axis];
    for (int i = axis + 1; i < shape.rank(); ++i) inner *= shape[i];
    if (count == 0 || inner == 0) outer = 0;
  }

  // Sets out[i] to value(i, channel), for each element.
  template <typename T, typename Value>
  void Map(T* out, Value value) const {
    RunVectorized<T>([out, value, outer = outer, count = count, inner = inner] {
      for (int64_t o = 0; o < outer; ++o) {
        if (inner == 1) {
          for (int64_t c = 0; c < count; ++c) out[o * count + c] = value(o * count + c, c);
          continue;
        }
        for (int64_t c = 0; c < count; ++c) {
          const int64_t first = (o * count + c) * inner;
          for (int64_t i = first; i < first + inner; ++i) out[i] = value(i, c);
        }
      }
    });
  }

  // Sets sums[channel] to the sum of term(i, channel) over its elements.
  template <typename T, typename Term>
  void Sum(T* sums, Term term) const {
    std::fill_n(sums, count, T());
    RunVectorized<T>([sums, term, outer = outer, count = count, inner = inner] {
      for (int64_t o = 0; o < outer; ++o) {
        if (inner == 1) {
          for (int64_t c = 0; c < count; ++c) sums[c] += term(o * count + c, c);
          continue;
        }
        for (int64_t c = 0; c < count; ++c) {
          const int64_t first = (o * count + c) * inner;
          sums[c] += SumOf<T>(inner, [&](int64_t i) { return term(first + i, c); });
        }
      }
    });
  }

  // Sums term(0) to term(count - 1) in eight interleaved parts, which fit a vector.
  template <typename T, typename Term>
  static T SumOf(int64_t count, Term term) {
    constexpr int kParts = 8;
    std::array<T, kParts> parts{};
    int64_t i = 0;
    for (; i + kParts <= count; i += kParts) {
      for (int j = 0; j < kParts; ++j) parts[j] += term(i + j);
    }
    T sum = ((parts[0] + parts[4]) + (parts[2] + parts[6])) +
            ((parts[1] + parts[5]) + (parts[3] + parts[7]));
    for (; i < count; ++i) sum += term(i);
    return sum;
  }

  int64_t outer = 1;
  int64_t count;
  int64_t inner = 1;
};

// Whether the node's `data_format` puts the channels first.
inline absl::StatusOr<bool> ReadChannelsFirst(NodeInfo& node) {
  const auto format = node.Get<std::string>("data_format", "NHWC");
  if (format == "NHWC" || format == "NDHWC") return false;
  if (format == "NCHW" || format == "NCDHW") return true;
  return InvalidArgument("unknown data_format ", Quote(format));
}

inline absl::Status ExpectOneForEachChannel(const Tensor& tensor, int64_t channels,
                                            std::string_view what) {
  if (tensor.rank() == 1 && tensor.size() == channels) return absl::OkStatus();
  return InvalidArgument(what, " must have one element for each of ", channels,
                         " channels, but has shape ", tensor.shape());
}

template <typename T>
struct Statistics {
  const T* mean;
  const T* variance;
  T epsilon;

  T InverseDeviation(int64_t channel) const { return 1 / std::sqrt(variance[channel] + epsilon); }
};

// Batch normalisation. `y` may be `x`.
template <typename T>
void Normalize(const Channels& channels, const T* x, Statistics<T> statistics, const T* scale,
               const T* offset, T* y) {
  std::vector<T> factors(channels.count);
  for (int64_t c = 0; c < channels.count; ++c) {
    factors[c] = statistics.InverseDeviation(c) * scale[c];
  }
  channels.Map(y, [x, offset, mean = statistics.mean, factor = factors.data()](
                      int64_t i, int64_t c) { return (x[i] - mean[c]) * factor[c] + offset[c]; });
}

}  // namespace muster::internal
