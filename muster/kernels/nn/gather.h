// A convolution and the gradient of its input, as one computation: each pixel of the target gathers
// from the pixels of the source that its taps lie on.
#pragma once

#include <cstdint>
#include <numeric>
#include <vector>

#include "muster/kernels/nn/convolution.h"

namespace muster::internal {

// The positions along an axis that read sources with the same taps.
struct Band {
  struct Position {
    int64_t target;
    int64_t first_source;
  };
  int64_t first_tap = 0;
  int64_t taps = 0;
  std::vector<Position> positions;
};

// Along one axis, tap t of target position p reads source (p * stride + shift + t * dilation) /
// spread, if that is whole and exists.
struct GatherAxis {
  int64_t targets, sources, taps, stride, shift, dilation, spread;

  static GatherAxis Forward(const WindowAxis& a) {
    return {a.output, a.input, a.taps, a.stride, -a.padding, a.dilation, 1};
  }
  // For a filter whose taps are reversed.
  static GatherAxis Backward(const WindowAxis& a) {
    const int64_t shift = a.padding - (a.taps - 1) * a.dilation;
    return {a.input, a.output, a.taps, 1, shift, a.dilation, a.stride};
  }

  // From one tap that reads a source to the next.
  int64_t tap_step() const { return spread / std::gcd(spread, dilation); }
  int64_t source_step() const { return dilation / std::gcd(spread, dilation); }

  // Each target is in one band. A band has only the taps that lie on the image, so padding is
  // never read.
  std::vector<Band> FindBands() const;
};

struct Gather {
  static Gather Forward(const Convolution& c);
  static Gather Backward(const Convolution& c);

  int64_t batch;
  GatherAxis rows;
  GatherAxis columns;
  int64_t source_channels;
  int64_t target_channels;
  int64_t groups;

  // Where the filter has the factor for a tap, a channel of the source and one of the target. The
  // channels count from the start of their group.
  int64_t first_tap;
  int64_t tap_size;  // Negative if the taps are reversed.
  int64_t group_step;
  int64_t source_step;
  int64_t target_step;

  int64_t OffsetOfTap(int64_t down, int64_t across) const {
    return first_tap + (down * columns.taps + across) * tap_size;
  }
};

}  // namespace muster::internal
