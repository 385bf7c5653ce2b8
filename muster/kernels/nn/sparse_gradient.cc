#include "muster/kernels/nn/sparse_gradient.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <memory>
#include <vector>

#include "muster/kernels/math/finite.h"
#include "muster/kernels/nn/compute_type.h"
#include "muster/kernels/products/transpose.h"
#include "muster/kernels/products/vector_kernels.h"
#include "muster/values/support/buffer_pool.h"

namespace muster::internal {
namespace {

// A skipping loop does about a third as many multiplications in a given time as a dense one.
constexpr double kDensestSkipped = 0.3;
constexpr int64_t kNarrowestFilterRow = 32;
constexpr int64_t kLargestOffset = int64_t{1} << 30;

// Small images are worked on together, until they have this many pixels.
constexpr int64_t kPixelsOfTile = 128;

int64_t CountNonZeros(std::span<const float> values) {
  constexpr size_t kBlock = size_t{1} << 20;  // Counted in lanes of a float's width.
  int64_t total = 0;
  RunVectorized<float>([&] {
    for (size_t first = 0; first < values.size(); first += kBlock) {
      const size_t last = std::min(first + kBlock, values.size());
      int32_t count = 0;
      for (size_t i = first; i < last; ++i) count += values[i] != 0 ? 1 : 0;
      total += count;
    }
  });
  return total;
}

// The values of a matrix that are not zero, row by row.
class NonZeros {
 public:
  // Those of a dense matrix. The values of column j have the offset offsets[j].
  static NonZeros Of(const float* matrix, int64_t rows, std::span<const int32_t> offsets) {
    const int64_t columns = std::ssize(offsets);
    std::vector<uint32_t> masks(DivideRoundingUp(columns, kMaskBits) * rows);
    const int64_t count = BestVectorKernels()->mask_rows(matrix, rows, columns, masks.data());
    return {matrix, rows, columns, 1, offsets, masks, count};
  }

  // The same for a matrix that is stored transposed, with its columns `step` apart.
  static NonZeros OfTransposed(const float* matrix, int64_t rows, int64_t step,
                               std::span<const int32_t> offsets) {
    const int64_t columns = std::ssize(offsets);
    std::vector<uint32_t> masks(DivideRoundingUp(columns, kMaskBits) * rows);
    int64_t count = 0;
    for (int64_t j = 0; j < columns; j += kMaskBits) {
      count +=
          BestVectorKernels()->mask_columns(matrix + j * step, std::min(kMaskBits, columns - j),
                                            rows, step, masks.data() + j / kMaskBits * rows);
    }
    return {matrix, rows, 1, step, offsets, masks, count};
  }

  // Adds its product with `b` to `c`.
  void MultiplyInto(const float* b, int64_t columns, float* c, RowOffsets c_rows) const {
    BestVectorKernels()->add_sparse({ends_, terms_.get(), b, columns, c, c_rows});
  }

 private:
  NonZeros(const float* matrix, int64_t rows, int64_t stride, int64_t step,
           std::span<const int32_t> offsets, std::span<const uint32_t> masks, int64_t count)
      : terms_(std::make_unique_for_overwrite<SparseTerm[]>(count)), ends_(rows) {
    SparseTerm* next = terms_.get();
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t first = 0; first < std::ssize(offsets); first += kMaskBits) {
        for (uint32_t mask = masks[first / kMaskBits * rows + i]; mask != 0; mask &= mask - 1) {
          const int64_t j = first + std::countr_zero(mask);
          *next++ = {offsets[j], matrix[i * stride + j * step]};
        }
      }
      ends_[i] = static_cast<int32_t>(next - terms_.get());
    }
  }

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
  return static_cast<double>(CountNonZeros({dy, size})) <=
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
  TransposeMatrix(window_size, c.depth, filter, {c.depth}, filters.mutable_data<float>(),
                  {window_size});
  std::vector<int32_t> filter_starts(c.depth);
  for (int64_t i = 0; i < c.depth; ++i) filter_starts[i] = static_cast<int32_t>(i * window_size);
  const std::vector<int64_t> windows = WindowStarts<int64_t>(c, 1);
  const int64_t pixels = OutputPixels(c);

  return ForEachTile(run, c.batch, c.CountOperations() * kDensestSkipped, [&](int64_t image) {
    const float* const gradient = dy + image * pixels * c.depth;
    const NonZeros terms = NonZeros::Of(gradient, pixels, filter_starts);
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
          const NonZeros terms =
              NonZeros::OfTransposed(dy + image * pixels * c.depth + first, channels, c.depth,
                                     std::span(windows).first(count));
          const float* const images = padded.data<float>() + image * (padded.size() / c.batch);
          for (int64_t y = 0; y < c.rows.taps; ++y) {
            terms.MultiplyInto(images + y * c.rows.dilation * PaddedRowSize(c), width,
                               sums + y * width, {window_size});
          }
        }
        TransposeMatrix(channels, window_size, sums, {window_size}, dfilter + first, {c.depth});
      }));
  return run.cancel.status();
}

}  // namespace muster::internal
