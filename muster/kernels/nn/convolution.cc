#include "muster/kernels/nn/convolution.h"

#include <algorithm>
#include <deque>
#include <map>
#include <numeric>
#include <type_traits>
#include <utility>
#include <vector>

#include "muster/kernels/nn/sparse_gradient.h"
#include "muster/kernels/products/transpose.h"

namespace muster::internal {
namespace {

// Along one axis, tap t of target position p reads source (p * stride + shift + t * dilation) /
// spread, if that is whole and exists. So a convolution and the gradient of its input are alike.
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
};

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

std::vector<Band> FindBands(const GatherAxis& axis) {
  const int64_t tap_step = axis.tap_step();
  std::vector<Band> bands;
  std::map<std::pair<int64_t, int64_t>, size_t> index;
  for (int64_t target = 0; target < axis.targets; ++target) {
    const int64_t start = target * axis.stride + axis.shift;
    const int64_t room = (axis.sources - 1) * axis.spread - start;
    const int64_t end = room < 0 ? 0 : std::min(axis.taps, room / axis.dilation + 1);
    int64_t first = DivideRoundingUp(std::max<int64_t>(-start, 0), axis.dilation);
    while (first < end && (start + first * axis.dilation) % axis.spread != 0) ++first;
    const int64_t taps = first < end ? DivideRoundingUp(end - first, tap_step) : 0;
    if (taps == 0) first = 0;
    const auto [found, added] = index.try_emplace({first, taps}, bands.size());
    if (added) bands.push_back({first, taps});
    const int64_t source = taps == 0 ? 0 : (start + first * axis.dilation) / axis.spread;
    bands[found->second].positions.push_back({target, source});
  }
  return bands;
}

// The pixels where a band of rows crosses a band of columns. They are the rows of one product.
struct Region {
  std::vector<int64_t> sources;
  std::vector<int64_t> targets;
  std::vector<DepthRun> depth;
};

// A convolution in which each target pixel gathers from source pixels. Padding is never read, since
// each region has only the taps that lie on the image.
struct Gather {
  int64_t batch;
  GatherAxis rows;
  GatherAxis columns;
  int64_t source_channels;
  int64_t target_channels;
  int64_t groups;

  Region MakeRegion(const Band& down, const Band& across) const {
    Region region = {.depth = MakeDepth(down, across)};
    const size_t pixels = batch * down.positions.size() * across.positions.size();
    region.sources.resize(pixels);
    region.targets.resize(pixels);
    size_t next = 0;
    for (int64_t image = 0; image < batch; ++image) {
      for (const Band::Position y : down.positions) {
        const int64_t source_row = (image * rows.sources + y.first_source) * columns.sources;
        const int64_t target_row = (image * rows.targets + y.target) * columns.targets;
        for (const Band::Position x : across.positions) {
          region.sources[next] = (source_row + x.first_source) * source_channels;
          region.targets[next++] = (target_row + x.target) * target_channels;
        }
      }
    }
    return region;
  }

  std::vector<DepthRun> MakeDepth(const Band& down, const Band& across) const {
    const int64_t length = source_channels / groups;
    const int64_t tap_size = length * target_channels;
    const int64_t first_tap = down.first_tap * columns.taps + across.first_tap;
    const int64_t taps_down = rows.tap_step() * columns.taps;
    const int64_t taps_across = columns.tap_step();
    const int64_t pixels_down = rows.source_step() * columns.sources;
    const int64_t pixels_across = columns.source_step();
    std::vector<DepthRun> depth;
    for (int64_t y = 0; y < down.taps; ++y) {
      for (int64_t x = 0; x < across.taps; ++x) {
        const DepthRun run = {(y * pixels_down + x * pixels_across) * source_channels,
                              (first_tap + y * taps_down + x * taps_across) * tap_size, length};
        if (!depth.empty() && depth.back().a + depth.back().length == run.a &&
            depth.back().b + depth.back().length * target_channels == run.b) {
          depth.back().length += length;
        } else {
          depth.push_back(run);
        }
      }
    }
    return depth;
  }

  template <typename T>
  absl::Status Run(const RunContext& run, const T* source, const T* filter,
                   const Epilogue<T>& epilogue, T* target) const {
    constexpr size_t kMostWaiting = size_t{1} << 16;  // Products and runs, to bound their memory.
    const std::vector<Band> column_bands = FindBands(columns);
    std::deque<Region> regions;
    std::vector<Product<T>> products;
    size_t waiting = 0;
    for (const Band& down : FindBands(rows)) {
      for (const Band& across : column_bands) {
        const Region& region = regions.emplace_back(MakeRegion(down, across));
        const Product<T> all = {.rows = std::ssize(region.targets),
                                .depth = region.depth,
                                .a = source,
                                .a_rows = {.table = region.sources.data()},
                                .b = filter,
                                .b_step = target_channels,
                                .c = target,
                                .c_rows = {.table = region.targets.data()},
                                .epilogue = epilogue};
        const int64_t width = target_channels / groups;
        for (int64_t group = 0; group < groups; ++group) {
          products.push_back(all.Columns(group * width, width));
          products.back().a += group * (source_channels / groups);
        }
        waiting += groups + region.depth.size();
        if (waiting < kMostWaiting) continue;
        MUSTER_RETURN_IF_ERROR(Multiply<T>(run, products));
        products.clear();
        regions.clear();
        waiting = 0;
      }
    }
    return Multiply<T>(run, products);
  }
};

// The filter of the convolution that goes the other way: [height, width, depth / groups, channels].
template <typename T>
void ReverseFilter(const Convolution& c, const T* filter, T* reversed) {
  const int64_t taps = c.rows.taps * c.columns.taps;
  const int64_t tap_size = c.group_channels() * c.depth;
  for (int64_t tap = 0; tap < taps; ++tap) {
    for (int64_t group = 0; group < c.groups; ++group) {
      TransposeMatrix(
          c.group_channels(), c.group_depth(), filter + tap * tap_size + group * c.group_depth(),
          c.depth, reversed + (taps - 1 - tap) * tap_size + group * c.group_channels(), c.channels);
    }
  }
}

}  // namespace

template <typename T>
absl::Status ConvolutionKernels<T>::Forward(const RunContext& run, const Convolution& c, const T* x,
                                            const T* filter, const Epilogue<T>& epilogue, T* y) {
  const Gather gather = {
      c.batch, GatherAxis::Forward(c.rows), GatherAxis::Forward(c.columns), c.channels, c.depth,
      c.groups};
  return gather.Run(run, x, filter, epilogue, y);
}

template <typename T>
absl::Status ConvolutionKernels<T>::InputGradient(const RunContext& run, const Convolution& c,
                                                  const T* filter, const T* dy, T* dx) {
  if constexpr (std::is_same_v<T, float>) {
    if (ShouldSkipZeros(c, std::span(filter, *c.FilterShape().ElementCount()), dy)) {
      return SparseInputGradient(run, c, filter, dy, dx);
    }
  }
  MUSTER_ASSIGN_OR_RETURN(Tensor reversed, Tensor::Allocate(kDTypeOf<T>, c.FilterShape()));
  ReverseFilter(c, filter, reversed.mutable_data<T>());
  const Gather gather = {
      c.batch, GatherAxis::Backward(c.rows), GatherAxis::Backward(c.columns), c.depth, c.channels,
      c.groups};
  return gather.Run(run, dy, reversed.data<T>(), {}, dx);
}

// Each row of the filter is one tap of one channel, and its sum runs over all output pixels.
template <typename T>
absl::Status ConvolutionKernels<T>::FilterGradient(const RunContext& run, const Convolution& c,
                                                   const T* x, const T* dy, T* dfilter) {
  if constexpr (std::is_same_v<T, float>) {
    if (ShouldSkipZeros(c, std::span(x, *c.InputShape().ElementCount()), dy)) {
      return SparseFilterGradient(run, c, x, dy, dfilter);
    }
  }
  MUSTER_ASSIGN_OR_RETURN(const Tensor padded, c.Pad(x));
  const int64_t height = padded.dim(1);
  const int64_t row_size = padded.dim(2) * c.channels;
  std::vector<int64_t> taps;
  for (int64_t y = 0; y < c.rows.taps; ++y) {
    for (int64_t t = 0; t < c.columns.taps; ++t) {
      const int64_t first = y * c.rows.dilation * row_size + t * c.columns.dilation * c.channels;
      for (int64_t i = 0; i < c.group_channels(); ++i) taps.push_back(first + i);
    }
  }
  std::vector<DepthRun> pixels;
  for (int64_t image = 0; image < c.batch; ++image) {
    for (int64_t y = 0; y < c.rows.output; ++y) {
      pixels.push_back({(image * height + y * c.rows.stride) * row_size,
                        (image * c.rows.output + y) * c.columns.output * c.depth,
                        c.columns.output});
    }
  }
  std::vector<Product<T>> products;
  for (int64_t group = 0; group < c.groups; ++group) {
    products.push_back({.rows = std::ssize(taps),
                        .columns = c.group_depth(),
                        .depth = pixels,
                        .a = padded.data<T>() + group * c.group_channels(),
                        .a_rows = {.table = taps.data()},
                        .a_step = c.columns.stride * c.channels,
                        .b = dy + group * c.group_depth(),
                        .b_step = c.depth,
                        .c = dfilter + group * c.group_depth(),
                        .c_rows = {c.depth}});
  }
  return Multiply<T>(run, products);
}

template struct ConvolutionKernels<float>;
template struct ConvolutionKernels<double>;
template struct ConvolutionKernels<uint64_t>;

}  // namespace muster::internal
