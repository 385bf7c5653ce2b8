#include "muster/kernels/nn/few_channels.h"

#include <algorithm>
#include <vector>

#include "muster/kernels/products/scratch.h"
#include "muster/kernels/products/transpose.h"
#include "muster/kernels/products/vector_kernels.h"

namespace muster::internal {
namespace {

constexpr int64_t kImagesOfGroup = 16;

// One row of pixels from each image of a group, in the order [channels, width, image].
class GroupRow {
 public:
  // Each channel has room for `width` pixels, of which `pixels` come from the images.
  GroupRow(int64_t images, int64_t pixels, int64_t channels, int64_t width)
      : images_(images), channel_size_(width * images), size_(channels * channel_size_) {
    offsets_.reserve(pixels * channels);
    for (int64_t x = 0; x < pixels; ++x) {
      for (int64_t c = 0; c < channels; ++c) offsets_.push_back(c * channel_size_ + x * images);
    }
  }

  int64_t channel_size() const { return channel_size_; }
  int64_t size() const { return size_; }

  // These copy between `row` and a row of the first image, and the same row of the next images.
  void Read(const float* first, int64_t image_size, float* row) const {
    TransposeMatrix(images_, std::ssize(offsets_), first, {image_size}, row,
                    {.table = offsets_.data()});
  }
  void Write(const float* row, float* first, int64_t image_size) const {
    TransposeMatrix(std::ssize(offsets_), images_, row, {.table = offsets_.data()}, first,
                    {image_size});
  }

 private:
  int64_t images_;
  int64_t channel_size_;
  int64_t size_;
  std::vector<int64_t> offsets_;  // Of each element of an image's row.
};

// Neighbouring targets of a row that read sources with the same taps. With each of their images,
// they are the columns of one product.
struct Segment {
  const Band* band;
  Band::Position first;
  int64_t length;
};

std::vector<Segment> FindSegments(std::span<const Band> bands) {
  std::vector<Segment> segments;
  for (const Band& band : bands) {
    for (const Band::Position position : band.positions) {
      if (!segments.empty() && segments.back().band == &band &&
          segments.back().first.target + segments.back().length == position.target) {
        ++segments.back().length;
      } else {
        segments.push_back({&band, position, 1});
      }
    }
  }
  return segments;
}

// A run for each tap, over the source's channels. The filter is `a`, and the source is `b`.
void ListTaps(const Gather& g, const Band& down, const Band& across, const GroupRow& source,
              int64_t images, std::vector<DepthRun>& depth) {
  const int64_t taps_down = g.rows.tap_step();
  const int64_t source_down = g.rows.source_step() * source.size();
  depth.clear();
  for (int64_t y = 0; y < down.taps; ++y) {
    for (int64_t x = 0; x < across.taps; ++x) {
      depth.push_back({g.OffsetOfTap(down.first_tap + y * taps_down, across.first_tap + x),
                       y * source_down + x * g.columns.dilation * images, g.source_channels});
    }
  }
}

// Sets sums[channel of the output][element of the filter] for one group of images.
void SumFilterGradient(const Convolution& c, const CancelToken& cancel, int64_t images,
                       const float* x, const float* dy, float* sums) {
  const int64_t x_row = c.columns.input * c.channels;
  const GroupRow in(images, c.columns.input, c.channels, c.columns.Extent());
  const auto padded = Scratch<float>(c.rows.Extent() * in.size());
  if (c.ReadsPadding()) {
    std::fill_n(padded.get(), c.rows.Extent() * in.size(), 0.0F);
  }
  for (int64_t y = 0; y < std::min(c.rows.input, c.rows.Extent() - c.rows.padding); ++y) {
    in.Read(x + y * x_row, c.rows.input * x_row,
            padded.get() + (y + c.rows.padding) * in.size() + c.columns.padding * images);
  }
  std::vector<int64_t> taps;
  for (int64_t y = 0; y < c.rows.taps; ++y) {
    for (int64_t t = 0; t < c.columns.taps; ++t) {
      const int64_t first = y * c.rows.dilation * in.size() + t * c.columns.dilation * images;
      for (int64_t i = 0; i < c.channels; ++i) taps.push_back(first + i * in.channel_size());
    }
  }

  // A block of the gradient's rows is long enough to repay the adding up of each dot product's
  // lanes, and short enough to stay in the cache while all taps meet it.
  constexpr int64_t kPixelsOfBlock = 64;
  const int64_t height = DivideRoundingUp(kPixelsOfBlock, c.columns.output);
  const int64_t dy_row = c.columns.output * c.depth;
  const GroupRow out(images, c.columns.output, c.depth, c.columns.output);
  const auto block = Scratch<float>(height * out.size());
  std::vector<DepthRun> depth;
  for (int64_t top = 0; top < c.rows.output && !cancel.cancelled(); top += height) {
    depth.clear();
    for (int64_t y = top; y < std::min(top + height, c.rows.output); ++y) {
      depth.push_back({(y - top) * out.size(), y * c.rows.stride * in.size(), out.channel_size()});
      out.Read(dy + y * dy_row, c.rows.output * dy_row, block.get() + depth.back().a);
    }
    BestVectorKernels()->dot_rows({.rows = c.depth,
                                   .columns = std::ssize(taps),
                                   .depth = depth,
                                   .a = block.get(),
                                   .a_stride = out.channel_size(),
                                   .b = padded.get(),
                                   .b_rows = {.table = taps.data()},
                                   .c = sums,
                                   .c_stride = std::ssize(taps),
                                   .adds_to_c = top > 0});
  }
}

}  // namespace

bool HasFewChannels(const Convolution& c, int64_t channels) {
  constexpr int64_t kEnoughChannels = 32;
  // With fewer images or taps, copying the images would cost more than the full vectors gain.
  constexpr int64_t kFewestImages = 8;
  constexpr int64_t kFewestTaps = 3;
  // The filter's gradient pads its copy, whose size must not overflow.
  constexpr int64_t kLargestCopy = int64_t{1} << 40;
  return BestVectorKernels() != nullptr && channels < kEnoughChannels && c.groups == 1 &&
         c.columns.stride == 1 && c.batch >= kFewestImages &&
         c.rows.taps * c.columns.taps >= kFewestTaps &&
         c.PaddedShape().ElementCount().value_or(kLargestCopy) < kLargestCopy;
}

absl::Status GatherFewChannels(const RunContext& run, const Gather& g, const float* source,
                               const float* filter, const Epilogue<float>& epilogue,
                               float* target) {
  const std::vector<Band> row_bands = g.rows.FindBands();
  const std::vector<Band> column_bands = g.columns.FindBands();
  const std::vector<Segment> segments = FindSegments(column_bands);
  const int64_t source_row = g.columns.sources * g.source_channels;
  const int64_t target_row = g.columns.targets * g.target_channels;
  const int64_t source_image = g.rows.sources * source_row;
  const int64_t target_image = g.rows.targets * target_row;

  const auto gather_group = [&](int64_t group) {
    const int64_t first = group * kImagesOfGroup;
    const int64_t images = std::min(kImagesOfGroup, g.batch - first);
    const GroupRow in(images, g.columns.sources, g.source_channels, g.columns.sources);
    const GroupRow out(images, g.columns.targets, g.target_channels, g.columns.targets);
    const auto sources = Scratch<float>(g.rows.sources * in.size());
    for (int64_t y = 0; y < g.rows.sources; ++y) {
      in.Read(source + first * source_image + y * source_row, source_image,
              sources.get() + y * in.size());
    }
    const auto sums = Scratch<float>(out.size());
    const auto biases = epilogue.addend != nullptr ? Scratch<float>(out.size()) : nullptr;
    for (int64_t c = 0; biases != nullptr && c < g.target_channels; ++c) {
      std::fill_n(biases.get() + c * out.channel_size(), out.channel_size(), epilogue.addend[c]);
    }
    const Product<float> row = {.rows = g.target_channels,
                                .a = filter,
                                .a_rows = {g.target_step},
                                .a_step = g.source_step,
                                .b_step = in.channel_size(),
                                .c = sums.get(),
                                .c_rows = {out.channel_size()},
                                .epilogue = {.addend = biases.get(), .relu = epilogue.relu}};
    std::vector<std::vector<DepthRun>> depths(segments.size());
    for (const Band& down : row_bands) {
      for (size_t s = 0; s < segments.size(); ++s) {
        ListTaps(g, down, *segments[s].band, in, images, depths[s]);
      }
      for (const Band::Position y : down.positions) {
        if (run.cancel.cancelled()) return;
        for (size_t s = 0; s < segments.size(); ++s) {
          const Segment& across = segments[s];
          Product<float> part = row;
          part.columns = across.length * images;
          part.depth = depths[s];
          part.b = sources.get() + y.first_source * in.size() + across.first.first_source * images;
          part.c += across.first.target * images;
          BestVectorKernels()->multiply(part, nullptr);
        }
        out.Write(sums.get(), target + first * target_image + y.target * target_row, target_image);
      }
    }
  };
  const double operations = static_cast<double>(g.batch * target_image) *
                            static_cast<double>(g.rows.taps * g.columns.taps * g.source_channels);
  return ForEachTile(run, DivideRoundingUp(g.batch, kImagesOfGroup), operations, gather_group);
}

absl::Status FilterGradientOfFewChannels(const RunContext& run, const Convolution& c,
                                         const float* x, const float* dy, float* dfilter) {
  const int64_t groups = DivideRoundingUp(c.batch, kImagesOfGroup);
  const int64_t window_size = c.rows.taps * c.columns.taps * c.channels;
  const int64_t size = c.depth * window_size;
  MUSTER_ASSIGN_OR_RETURN(Tensor parts, Tensor::Allocate(DType::kFloat32, {groups, size}));
  float* const sums = parts.mutable_data<float>();
  MUSTER_RETURN_IF_ERROR(ForEachTile(run, groups, c.CountOperations(), [&](int64_t group) {
    const int64_t first = group * kImagesOfGroup;
    SumFilterGradient(c, run.cancel, std::min(kImagesOfGroup, c.batch - first),
                      x + first * c.rows.input * c.columns.input * c.channels,
                      dy + first * c.rows.output * c.columns.output * c.depth, sums + group * size);
  }));
  for (int64_t group = 1; group < groups; ++group) {
    for (int64_t i = 0; i < size; ++i) sums[i] += sums[group * size + i];
  }
  TransposeMatrix(c.depth, window_size, sums, {window_size}, dfilter, {c.depth});
  return absl::OkStatus();
}

}  // namespace muster::internal
