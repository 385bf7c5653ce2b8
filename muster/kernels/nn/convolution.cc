#include "muster/kernels/nn/convolution.h"

#include <algorithm>
#include <deque>
#include <type_traits>
#include <utility>
#include <vector>

#include "muster/kernels/nn/compute_type.h"
#include "muster/kernels/nn/few_channels.h"
#include "muster/kernels/nn/gather.h"
#include "muster/kernels/nn/sparse_gradient.h"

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
  const int64_t taps_down = g.rows.tap_step();
  const int64_t taps_across = g.columns.tap_step();
  const int64_t pixels_down = g.rows.source_step() * g.columns.sources;
  const int64_t pixels_across = g.columns.source_step();
  std::vector<DepthRun> depth;
  for (int64_t y = 0; y < down.taps; ++y) {
    for (int64_t x = 0; x < across.taps; ++x) {
      const DepthRun run = {
          (y * pixels_down + x * pixels_across) * g.source_channels,
          g.OffsetOfTap(down.first_tap + y * taps_down, across.first_tap + x * taps_across),
          length};
      if (!depth.empty() && depth.back().a + depth.back().length == run.a &&
          depth.back().b + depth.back().length * g.source_step == run.b) {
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
                              .b_step = g.source_step,
                              .b_column_step = g.target_step,
                              .c = target,
                              .c_rows = {.table = region.targets.data()},
                              .epilogue = epilogue};
      const int64_t width = g.target_channels / g.groups;
      for (int64_t group = 0; group < g.groups; ++group) {
        products.push_back(all.Columns(group * width, width));
        products.back().b = filter + group * g.group_step;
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

// The taps along an axis that lie on the image at the same positions of the output.
struct TapRange {
  int64_t first_tap;
  int64_t taps;
  int64_t first_output;
  int64_t outputs;
};

std::vector<TapRange> FindTapRanges(const WindowAxis& axis) {
  std::vector<TapRange> ranges;
  for (int64_t tap = 0; tap < axis.taps; ++tap) {
    const auto outputs_before = [&](int64_t input) {
      const int64_t distance = std::max<int64_t>(input + axis.padding - tap * axis.dilation, 0);
      return std::min(DivideRoundingUp(distance, axis.stride), axis.output);
    };
    const int64_t outputs = outputs_before(axis.input) - outputs_before(0);
    const int64_t first = outputs > 0 ? outputs_before(0) : 0;
    if (ranges.empty() || ranges.back().first_output != first || ranges.back().outputs != outputs) {
      ranges.push_back({tap, 0, first, outputs});
    }
    ++ranges.back().taps;
  }
  return ranges;
}

// The part of the filter's gradient where a range of taps down crosses a range of taps across. Each
// of its rows is one tap of one channel, and sums over the output pixels at which those taps lie on
// the image.
struct FilterPart {
  FilterPart(const Convolution& c, TapRange down, TapRange across) {
    const int64_t row_size = c.columns.input * c.channels;
    const int64_t image_size = c.rows.input * row_size;
    const int64_t output_size = c.rows.output * c.columns.output * c.depth;
    for (int64_t y = 0; y < down.taps; ++y) {
      for (int64_t x = 0; x < across.taps; ++x) {
        const int64_t source = y * c.rows.dilation * row_size + x * c.columns.dilation * c.channels;
        const int64_t tap = (down.first_tap + y) * c.columns.taps + across.first_tap + x;
        for (int64_t i = 0; i < c.group_channels(); ++i) {
          sources.push_back(down.outputs * across.outputs > 0 ? source + i : 0);
          targets.push_back((tap * c.group_channels() + i) * c.depth);
        }
      }
    }
    const auto run_from = [&](int64_t image, int64_t y, int64_t x, int64_t length) {
      const int64_t top = c.rows.Start(down.first_output + y) + down.first_tap * c.rows.dilation;
      const int64_t left =
          c.columns.Start(across.first_output + x) + across.first_tap * c.columns.dilation;
      const int64_t pixel = (down.first_output + y) * c.columns.output + across.first_output + x;
      return DepthRun{image * image_size + top * row_size + left * c.channels,
                      image * output_size + pixel * c.depth, length};
    };
    // Short runs are slow, so on narrow images a run goes through the batch.
    constexpr int64_t kShortRun = 4;
    const bool through_batch = across.outputs <= std::min(kShortRun, c.batch);
    x_step = through_batch ? image_size : c.columns.stride * c.channels;
    dy_step = through_batch ? output_size : c.depth;
    for (int64_t i = 0; i < (through_batch ? across.outputs : c.batch); ++i) {
      for (int64_t y = 0; y < down.outputs; ++y) {
        depth.push_back(through_batch ? run_from(0, y, i, c.batch)
                                      : run_from(i, y, 0, across.outputs));
      }
    }
  }

  std::vector<int64_t> sources;
  std::vector<int64_t> targets;
  std::vector<DepthRun> depth;
  int64_t x_step;
  int64_t dy_step;
};

template <typename T>
absl::Status SumFilterParts(const RunContext& run, const Convolution& c, const T* x, const T* dy,
                            const Epilogue<T>& epilogue, T* dfilter) {
  const std::vector<TapRange> column_ranges = FindTapRanges(c.columns);
  for (const TapRange down : FindTapRanges(c.rows)) {
    for (const TapRange across : column_ranges) {
      // Taps that meet only padding keep the addend's very bits, so in place there is nothing to
      // do.
      const bool has_terms = down.outputs * across.outputs > 0;
      if (!has_terms && epilogue.addend == dfilter) continue;
      const FilterPart part(c, down, across);
      const Product<T> all = {
          .rows = std::ssize(part.targets),
          .depth = part.depth,
          .a = x,
          .a_rows = {.table = part.sources.data()},
          .a_step = part.x_step,
          .b = dy,
          .b_step = part.dy_step,
          .c = dfilter,
          .c_rows = {.table = part.targets.data()},
          .epilogue = has_terms ? epilogue : Epilogue<T>{.addend = epilogue.addend}};
      std::vector<Product<T>> products;
      for (int64_t group = 0; group < c.groups; ++group) {
        products.push_back(all.Columns(group * c.group_depth(), c.group_depth()));
        products.back().a += group * c.group_channels();
      }
      MUSTER_RETURN_IF_ERROR(Multiply<T>(run, products));
      MUSTER_RETURN_IF_ERROR(run.cancel.status());
    }
  }
  return absl::OkStatus();
}

using BareGradient = absl::Status (*)(const RunContext&, const Convolution&, const float*,
                                      const float*, float*);

// For a kernel that has no epilogue of its own.
absl::Status RunWithEpilogue(BareGradient kernel, const RunContext& run, const Convolution& c,
                             const float* x, const float* dy, const Epilogue<float>& epilogue,
                             float* dfilter) {
  if (epilogue.addend == nullptr) return kernel(run, c, x, dy, dfilter);
  MUSTER_ASSIGN_OR_RETURN(Tensor sums, Tensor::Allocate(DType::kFloat32, c.FilterShape()));
  MUSTER_RETURN_IF_ERROR(kernel(run, c, x, dy, sums.mutable_data<float>()));
  RunVectorized<float>([epilogue, dfilter, values = sums.values<float>()] {
    MUSTER_INDEPENDENT_ITERATIONS
    for (size_t i = 0; i < values.size(); ++i)
      dfilter[i] = epilogue.addend[i] + epilogue.scale * values[i];
  });
  return absl::OkStatus();
}

}  // namespace

template <typename T>
absl::Status ConvolutionKernels<T>::Forward(const RunContext& run, const Convolution& c, const T* x,
                                            const T* filter, const Epilogue<T>& epilogue, T* y) {
  return RunGather(run, c, Gather::Forward(c), x, filter, epilogue, y);
}

template <typename T>
absl::Status ConvolutionKernels<T>::InputGradient(const RunContext& run, const Convolution& c,
                                                  const T* filter, const T* dy, T* dx) {
  if constexpr (std::is_same_v<T, float>) {
    if (ShouldSkipZeros(c, std::span(filter, *c.FilterShape().ElementCount()), dy)) {
      return SparseInputGradient(run, c, filter, dy, dx);
    }
  }
  return RunGather(run, c, Gather::Backward(c), dy, filter, {}, dx);
}

template <typename T>
absl::Status ConvolutionKernels<T>::FilterGradient(const RunContext& run, const Convolution& c,
                                                   const T* x, const T* dy,
                                                   const Epilogue<T>& epilogue, T* dfilter) {
  if constexpr (std::is_same_v<T, float>) {
    if (ShouldSkipZeros(c, std::span(x, *c.InputShape().ElementCount()), dy)) {
      return RunWithEpilogue(SparseFilterGradient, run, c, x, dy, epilogue, dfilter);
    }
    if (HasFewChannels(c, c.depth)) {
      return RunWithEpilogue(FilterGradientOfFewChannels, run, c, x, dy, epilogue, dfilter);
    }
  }
  // A single tap of few channels makes too few rows for a product. On padded images all taps lie
  // in one range, and are one product.
  constexpr int64_t kFewestRows = 48;
  if (!c.ReadsPadding() || (c.group_channels() >= kFewestRows && !c.multiplies_padding)) {
    return SumFilterParts(run, c, x, dy, epilogue, dfilter);
  }
  MUSTER_ASSIGN_OR_RETURN(const Tensor padded, c.Pad(x));
  Convolution inside = c;
  for (WindowAxis* const axis : {&inside.rows, &inside.columns}) {
    axis->input = axis->Extent();
    axis->padding = 0;
  }
  return SumFilterParts(run, inside, padded.data<T>(), dy, epilogue, dfilter);
}

template struct ConvolutionKernels<float>;
template struct ConvolutionKernels<double>;
template struct ConvolutionKernels<uint64_t>;

}  // namespace muster::internal
