#include "muster/kernels/nn/sparse_gradient.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <memory>
#include <vector>

#include "muster/kernels/math/finite.h"
#include "muster/kernels/nn/compute_type.h"
#include "muster/kernels/nn/transpose.h"
#include "muster/kernels/nn/vector_kernels.h"
#include "muster/values/internal/buffer_pool.h"

namespace muster::internal {
namespace {

// A skipping loop does about a third as many multiplications in a given time as a dense one.
constexpr double kDensestSkipped = 0.3;
constexpr int64_t kNarrowestFilterRow = 32;
constexpr int64_t kLargestOffset = int64_t{1} << 30;

// Small images are worked on together, until they have this many pixels.
constexpr int64_t kPixelsOfTile = 128;

template <typename Test>
int64_t CountIf(std::span<const float> values, Test test) {
  constexpr size_t kBlock = size_t{1} << 20;  // Counted in lanes of a float's width.
  int64_t total = 0;
  RunVectorized<float>([&] {
    for (size_t first = 0; first < values.size(); first += kBlock) {
      const size_t last = std::min(first + kBlock, values.size());
      int32_t count = 0;
      for (size_t i = first; i < last; ++i) count += test(std::bit_cast<uint32_t>(values[i]) << 1);
      total += count;
    }
  });
  return total;
}

// Tests of a float's bits, with the sign shifted out.
constexpr auto kIsNotZero = [](uint32_t bits) { return bits != 0; };

// The values of a matrix that are not zero, row by row.
class NonZeros {
 public:
  NonZeros(int64_t rows, int64_t count)
      : terms_(std::make_unique_for_overwrite<SparseTerm[]>(count + 1)) {
    ends_.reserve(rows);
  }

  // Adds a row whose value i is values[i * stride], and has offsets[i] as its offset.
  void AddRow(const float* values, int64_t stride, std::span<const int32_t> offsets) {
    SparseTerm* next = terms_.get() + (ends_.empty() ? 0 : ends_.back());
    for (const int32_t offset : offsets) {
      *next = {offset, *values};
      next += kIsNotZero(std::bit_cast<uint32_t>(*values) << 1);
      values += stride;
    }
    ends_.push_back(static_cast<int32_t>(next - terms_.get()));
  }

  // Adds its product with `b` to `c`.
  void MultiplyInto(const float* b, int64_t columns, float* c, RowOffsets c_rows) const {
    BestVectorKernels()->add_sparse({ends_, terms_.get(), b, columns, c, c_rows});
  }

 private:
  std::unique_ptr<SparseTerm[]> terms_;
  std::vector<int32_t> ends_;
};

// One row of the filter meets this many consecutive values of a padded image.
int64_t FilterRowSize(const Convolution& c) { return c.columns.taps * c.channels; }
int64_t PaddedRowSize(const Convolution& c) { return c.columns.Extent() * c.channels; }
int64_t OutputPixels(const Convolution& c) { return c.rows.output * c.columns.output; }

// Where each window starts in padded images.
template <typename Offset>
std::vector<Offset> WindowStarts(const Convolution& c, int64_t images) {
  std::vector<Offset> starts;
  starts.reserve(images * OutputPixels(c));
  for (int64_t image = 0; image < images; ++image) {
    for (int64_t y = 0; y < c.rows.output; ++y) {
      const int64_t row = (image * c.rows.Extent() + y * c.rows.stride) * PaddedRowSize(c);
      for (int64_t x = 0; x < c.columns.output; ++x) {
        starts.push_back(static_cast<Offset>(row + x * c.columns.stride * c.channels));
      }
    }
  }
  return starts;
}

}  // namespace

bool ShouldSkipZeros(const Convolution& c, std::span<const float> factor, const float* dy) {
  const auto within_offsets = [](const Shape& shape) {
    return shape.ElementCount().value_or(kLargestOffset) < kLargestOffset;
  };
  if (BestVectorKernels() == nullptr || c.groups != 1 || c.columns.dilation != 1 ||
      FilterRowSize(c) < kNarrowestFilterRow || !within_offsets(c.PaddedShape()) ||
      !within_offsets(c.FilterShape()) || !within_offsets(c.OutputShape(c.depth))) {
    return false;
  }
  const auto size = static_cast<size_t>(c.batch * OutputPixels(c) * c.depth);
  return static_cast<double>(CountIf({dy, size}, kIsNotZero)) <=
             kDensestSkipped * static_cast<double>(size) &&
         AreFinite(factor);
}

// Each value of the gradient adds a multiple of its channel's filter to its window.
absl::Status SparseInputGradient(const RunContext& run, const Convolution& c, const float* filter,
                                 const float* dy, float* dx) {
  const int64_t width = FilterRowSize(c);
  const int64_t window_size = c.rows.taps * width;
  MUSTER_ASSIGN_OR_RETURN(Tensor filters,
                          Tensor::Allocate(DType::kFloat32, {c.depth, window_size}));
  TransposeMatrix(window_size, c.depth, filter, c.depth, filters.mutable_data<float>(),
                  window_size);
  std::vector<int32_t> filter_starts(c.depth);
  for (int64_t i = 0; i < c.depth; ++i) filter_starts[i] = static_cast<int32_t>(i * window_size);
  const std::vector<int64_t> windows = WindowStarts<int64_t>(c, 1);
  const int64_t pixels = OutputPixels(c);

  return ForEachTile(run, c.batch, c.CountOperations() * kDensestSkipped, [&](int64_t image) {
    const float* const gradient = dy + image * pixels * c.depth;
    NonZeros terms(pixels, pixels * c.depth);
    for (int64_t i = 0; i < pixels; ++i) terms.AddRow(gradient + i * c.depth, 1, filter_starts);
    const int64_t size = c.rows.Extent() * PaddedRowSize(c);
    const std::shared_ptr<void> buffer = AllocateBuffer(size * sizeof(float));
    auto* const padded = static_cast<float*>(buffer.get());
    std::fill_n(padded, size, 0.0F);
    for (int64_t y = 0; y < c.rows.taps; ++y) {
      terms.MultiplyInto(filters.data<float>() + y * width, width,
                         padded + y * c.rows.dilation * PaddedRowSize(c),
                         {.table = windows.data()});
    }
    const int64_t image_size = c.rows.input * c.columns.input * c.channels;
    float* const out = dx + image * image_size;
    std::fill_n(out, image_size, 0.0F);
    c.ForEachCoveredRow([&](int64_t plain, int64_t in_padded, int64_t count) {
      std::copy_n(padded + in_padded, count, out + plain);
    });
  });
}

// Each value of the gradient adds a multiple of its window to its channel's filter.
absl::Status SparseFilterGradient(const RunContext& run, const Convolution& c, const float* x,
                                  const float* dy, float* dfilter) {
  constexpr int64_t kChannelsOfTile = 32;
  const int64_t width = FilterRowSize(c);
  const int64_t window_size = c.rows.taps * width;
  MUSTER_ASSIGN_OR_RETURN(const Tensor padded, c.Pad(x));
  MUSTER_ASSIGN_OR_RETURN(Tensor filters, Tensor::Zeros(DType::kFloat32, {c.depth, window_size}));
  const int64_t pixels = OutputPixels(c);
  const int64_t together = std::min(DivideRoundingUp(kPixelsOfTile, pixels), c.batch);
  const std::vector<int32_t> windows = WindowStarts<int32_t>(c, together);

  const int64_t tiles = DivideRoundingUp(c.depth, kChannelsOfTile);
  MUSTER_RETURN_IF_ERROR(
      ForEachTile(run, tiles, c.CountOperations() * kDensestSkipped, [&](int64_t tile) {
        const int64_t first = tile * kChannelsOfTile;
        const int64_t channels = std::min(kChannelsOfTile, c.depth - first);
        float* const sums = filters.mutable_data<float>() + first * window_size;
        for (int64_t image = 0; image < c.batch && !run.cancel.cancelled(); image += together) {
          const int64_t count = std::min(together, c.batch - image) * pixels;
          NonZeros terms(channels, channels * count);
          for (int64_t i = first; i < first + channels; ++i) {
            terms.AddRow(dy + image * pixels * c.depth + i, c.depth,
                         std::span(windows).first(count));
          }
          const float* const images = padded.data<float>() + image * (padded.size() / c.batch);
          for (int64_t y = 0; y < c.rows.taps; ++y) {
            terms.MultiplyInto(images + y * c.rows.dilation * PaddedRowSize(c), width,
                               sums + y * width, {window_size});
          }
        }
        TransposeMatrix(channels, window_size, sums, window_size, dfilter + first, c.depth);
      }));
  return run.cancel.status();
}

}  // namespace muster::internal
