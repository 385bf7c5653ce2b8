#include "muster/kernels/nn/convolution.h"

#include <algorithm>
#include <deque>
#include <type_traits>
#include <utility>
#include <vector>

#include "muster/kernels/nn/few_channels.h"
#include "muster/kernels/nn/gather.h"
#include "muster/kernels/nn/sparse_gradient.h"
#include "muster/kernels/products/transpose.h"

namespace muster::internal {
namespace {

// The pixels where a band of rows crosses a band of columns. They are the rows of one product.
struct Region {
  std::vector<int64_t> sources;
  std::vector<int64_t> targets;
  std::vector<DepthRun> depth;
};

std::vector<DepthRun> MakeDepth(const Gather& g, const Band& down, const Band& across) {
  const int64_t length = g.source_channels / g.groups;
  const int64_t tap_size = length * g.target_channels;
  const int64_t first_tap = down.first_tap * g.columns.taps + across.first_tap;
  const int64_t taps_down = g.rows.tap_step() * g.columns.taps;
  const int64_t taps_across = g.columns.tap_step();
  const int64_t pixels_down = g.rows.source_step() * g.columns.sources;
  const int64_t pixels_across = g.columns.source_step();
  std::vector<DepthRun> depth;
  for (int64_t y = 0; y < down.taps; ++y) {
    for (int64_t x = 0; x < across.taps; ++x) {
      const DepthRun run = {(y * pixels_down + x * pixels_across) * g.source_channels,
                            (first_tap + y * taps_down + x * taps_across) * tap_size, length};
      if (!depth.empty() && depth.back().a + depth.back().length == run.a &&
          depth.back().b + depth.back().length * g.target_channels == run.b) {
        depth.back().length += length;
      } else {
        depth.push_back(run);
      }
    }
  }
  return depth;
}

Region MakeRegion(const Gather& g, const Band& down, const Band& across) {
  Region region = {.depth = MakeDepth(g, down, across)};
  const size_t pixels = g.batch * down.positions.size() * across.positions.size();
  region.sources.resize(pixels);
  region.targets.resize(pixels);
  size_t next = 0;
  for (int64_t image = 0; image < g.batch; ++image) {
    for (const Band::Position y : down.positions) {
      const int64_t source_row = (image * g.rows.sources + y.first_source) * g.columns.sources;
      const int64_t target_row = (image * g.rows.targets + y.target) * g.columns.targets;
      for (const Band::Position x : across.positions) {
        region.sources[next] = (source_row + x.first_source) * g.source_channels;
        region.targets[next++] = (target_row + x.target) * g.target_channels;
      }
    }
  }
  return region;
}

template <typename T>
absl::Status GatherRegions(const RunContext& run, const Gather& g, const T* source, const T* filter,
                           const Epilogue<T>& epilogue, T* target) {
  constexpr size_t kMostWaiting = size_t{1} << 16;  // Products and runs, to bound their memory.
  const std::vector<Band> column_bands = g.columns.FindBands();
  std::deque<Region> regions;
  std::vector<Product<T>> products;
  size_t waiting = 0;
  for (const Band& down : g.rows.FindBands()) {
    for (const Band& across : column_bands) {
      const Region& region = regions.emplace_back(MakeRegion(g, down, across));
      const Product<T> all = {.rows = std::ssize(region.targets),
                              .depth = region.depth,
                              .a = source,
                              .a_rows = {.table = region.sources.data()},
                              .b = filter,
                              .b_step = g.target_channels,
                              .c = target,
                              .c_rows = {.table = region.targets.data()},
                              .epilogue = epilogue};
      const int64_t width = g.target_channels / g.groups;
      for (int64_t group = 0; group < g.groups; ++group) {
        products.push_back(all.Columns(group * width, width));
        products.back().a += group * (g.source_channels / g.groups);
      }
      waiting += g.groups + region.depth.size();
      if (waiting < kMostWaiting) continue;
      MUSTER_RETURN_IF_ERROR(Multiply<T>(run, products));
      products.clear();
      regions.clear();
      waiting = 0;
    }
  }
  return Multiply<T>(run, products);
}

template <typename T>
absl::Status RunGather(const RunContext& run, const Convolution& c, const Gather& gather,
                       const T* source, const T* filter, const Epilogue<T>& epilogue, T* target) {
  if constexpr (std::is_same_v<T, float>) {
    if (HasFewChannels(c, gather.target_channels)) {
      return GatherFewChannels(run, gather, source, filter, epilogue, target);
    }
  }
  return GatherRegions(run, gather, source, filter, epilogue, target);
}

// The filter of the convolution that goes the other way: [height, width, depth / groups, channels].
template <typename T>
void ReverseFilter(const Convolution& c, const T* filter, T* reversed) {
  const int64_t taps = c.rows.taps * c.columns.taps;
  const int64_t tap_size = c.group_channels() * c.depth;
  for (int64_t tap = 0; tap < taps; ++tap) {
    for (int64_t group = 0; group < c.groups; ++group) {
      TransposeMatrix(c.group_channels(), c.group_depth(),
                      filter + tap * tap_size + group * c.group_depth(), {c.depth},
                      reversed + (taps - 1 - tap) * tap_size + group * c.group_channels(),
                      {c.channels});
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
  return RunGather(run, c, gather, x, filter, epilogue, y);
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
  return RunGather(run, c, gather, dy, reversed.data<T>(), {}, dx);
}

// Each row of the filter is one tap of one channel, and its sum runs over all output pixels.
template <typename T>
absl::Status ConvolutionKernels<T>::FilterGradient(const RunContext& run, const Convolution& c,
                                                   const T* x, const T* dy, T* dfilter) {
  if constexpr (std::is_same_v<T, float>) {
    if (ShouldSkipZeros(c, std::span(x, *c.InputShape().ElementCount()), dy)) {
      return SparseFilterGradient(run, c, x, dy, dfilter);
    }
    if (HasFewChannels(c, c.depth)) return FilterGradientOfFewChannels(run, c, x, dy, dfilter);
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
