#include "muster/data/images/picture.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "muster/base/status.h"
#include "muster/kernels/support/image_files.h"

namespace muster::internal {
namespace {

// From this EXIF orientation on, the stored rows are the picture's columns.
constexpr int kFirstTransposed = 5;

// With as many channels as the file has.
absl::StatusOr<Tensor> DecodeAsStored(std::string_view bytes) {
  if (bytes.starts_with(kPngStart)) return DecodePng(bytes, 0, /*deep=*/true);
  if (bytes.starts_with(kJpegStart)) return DecodeJpeg(bytes, 0, {.accurate = true});
  if (bytes.starts_with("BM")) return DecodeBmp(bytes, 0);
  if (bytes.starts_with("GIF8")) {
    MUSTER_ASSIGN_OR_RETURN(const Tensor frames, DecodeGif(bytes));
    if (frames.size() == 0) return InvalidArgument("the GIF has no picture");
    return frames.Row(0);
  }
  if (bytes.empty()) return InvalidArgument("the file is empty");
  return InvalidArgument("it is no PNG, JPEG, BMP or GIF, but starts with ",
                         Quote(bytes.substr(0, 12)));
}

absl::StatusOr<Tensor> ToBytes(const Tensor& deep, uint16_t white) {
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(DType::kUInt8, deep.shape()));
  std::ranges::transform(
      deep.values<uint16_t>(), out.mutable_data<uint8_t>(), [&](uint32_t sample) {
        return static_cast<uint8_t>(std::min<uint32_t>(255, (sample * 255 + white / 2) / white));
      });
  return out;
}

// Pillow's weights.
uint8_t Brightness(const uint8_t* rgb) {
  return static_cast<uint8_t>((19595 * rgb[0] + 38470 * rgb[1] + 7471 * rgb[2] + 0x8000) >> 16);
}

// We drop the alpha channel, as torchvision's loader does. But a drawing in one ink on a
// transparent ground has its whole picture in that channel, so it is first laid on white, or on
// black if the ink is bright.
void RevealDrawing(Tensor& image) {
  const int64_t colors = image.dim(2) - 1;
  const std::span<uint8_t> samples = image.mutable_values<uint8_t>();
  for (size_t at = 0; at < samples.size(); at += colors + 1) {
    if (std::memcmp(&samples[at], samples.data(), colors) != 0) return;
  }
  const int ground = (colors == 1 ? samples[0] : Brightness(samples.data())) < 128 ? 255 : 0;
  for (size_t at = 0; at < samples.size(); at += colors + 1) {
    const int alpha = samples[at + colors];
    for (uint8_t& sample : samples.subspan(at, colors)) {
      sample = static_cast<uint8_t>((sample * alpha + ground * (255 - alpha) + 127) / 255);
    }
  }
}

absl::StatusOr<Tensor> Arrange(const Tensor& stored, int orientation, int64_t channels) {
  const bool transposed = orientation >= kFirstTransposed;
  const bool flips_rows =
      orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const bool flips_columns =
      orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const int64_t height = stored.dim(transposed ? 1 : 0);
  const int64_t width = stored.dim(transposed ? 0 : 1);
  const bool has_color = stored.dim(2) >= 3;
  MUSTER_ASSIGN_OR_RETURN(Tensor upright,
                          Tensor::Allocate(DType::kUInt8, {height, width, channels}));
  uint8_t* out = upright.mutable_data<uint8_t>();
  const uint8_t* const in = stored.data<uint8_t>();
  for (int64_t y = 0; y < height; ++y) {
    for (int64_t x = 0; x < width; ++x) {
      int64_t row = transposed ? x : y;
      int64_t column = transposed ? y : x;
      if (flips_rows) row = stored.dim(0) - 1 - row;
      if (flips_columns) column = stored.dim(1) - 1 - column;
      const uint8_t* const pixel = in + (row * stored.dim(1) + column) * stored.dim(2);
      if (channels == 1) {
        *out++ = has_color ? Brightness(pixel) : pixel[0];
      } else {
        out = has_color ? std::copy_n(pixel, 3, out) : std::fill_n(out, 3, pixel[0]);
      }
    }
  }
  return upright;
}

// Each output is a mean under a triangle, which widens when shrinking so that every input counts.
absl::StatusOr<Tensor> ResizeAxis(const Tensor& pixels, int axis, int64_t size) {
  const int64_t old_size = pixels.dim(axis);
  if (old_size == size) return pixels;
  Shape shape = pixels.shape();
  shape[axis] = size;
  MUSTER_ASSIGN_OR_RETURN(Tensor resized, Tensor::Allocate(DType::kUInt8, shape));
  const int64_t outer = axis == 0 ? 1 : shape[0];
  const int64_t inner = axis == 0 ? shape[1] * shape[2] : shape[2];
  const double step = static_cast<double>(old_size) / static_cast<double>(size);
  const double reach = std::max(step, 1.0);
  const uint8_t* const in = pixels.data<uint8_t>();
  uint8_t* const out = resized.mutable_data<uint8_t>();
  std::vector<double> weights;
  for (int64_t i = 0; i < size; ++i) {
    const double center = (static_cast<double>(i) + 0.5) * step;
    const int64_t first = std::max<int64_t>(0, std::llround(center - reach));
    const int64_t end = std::min<int64_t>(old_size, std::llround(center + reach));
    weights.clear();
    double total = 0;
    for (int64_t k = first; k < end; ++k) {
      total += weights.emplace_back(1 - std::abs(static_cast<double>(k) + 0.5 - center) / reach);
    }
    for (int64_t line = 0; line < outer; ++line) {
      for (int64_t sample = 0; sample < inner; ++sample) {
        const uint8_t* const from = in + (line * old_size + first) * inner + sample;
        double sum = 0;
        for (size_t k = 0; k < weights.size(); ++k) sum += weights[k] * from[k * inner];
        out[(line * size + i) * inner + sample] = static_cast<uint8_t>(std::lround(sum / total));
      }
    }
  }
  return resized;
}

// [height,width,channel], as stored.
absl::StatusOr<Shape> MeasureAsStored(std::string_view bytes) {
  constexpr size_t kPngHeaderEnd = 26;
  constexpr uint32_t kPngHasColor = 2;
  if (bytes.starts_with(kJpegStart)) return MeasureJpeg(bytes);
  if (bytes.starts_with(kPngStart) && bytes.size() > kPngHeaderEnd) {
    return Shape{NumberAt(bytes, 20, 4), NumberAt(bytes, 16, 4),
                 (NumberAt(bytes, 25, 1) & kPngHasColor) != 0 ? 3 : 1};
  }
  MUSTER_ASSIGN_OR_RETURN(const Tensor pixels, DecodeAsStored(bytes));
  return pixels.shape();
}

}  // namespace

absl::StatusOr<PictureFacts> MeasurePicture(std::string_view bytes) {
  MUSTER_ASSIGN_OR_RETURN(Shape shape, MeasureAsStored(bytes));
  if (shape[0] == 0 || shape[1] == 0) return InvalidArgument("it has no pixels");
  if (OrientationOf(bytes) >= kFirstTransposed) std::swap(shape[0], shape[1]);
  return PictureFacts{{shape[0], shape[1]}, shape[2] < 3};
}

absl::StatusOr<Picture> DecodePicture(std::string_view bytes, int64_t channels, uint16_t white) {
  MUSTER_ASSIGN_OR_RETURN(Tensor stored, DecodeAsStored(bytes));
  if (stored.size() == 0) return InvalidArgument("it has no pixels");
  Picture picture;
  if (stored.dtype() == DType::kUInt16) {
    picture.greatest_deep_sample = std::ranges::max(stored.values<uint16_t>());
    MUSTER_ASSIGN_OR_RETURN(stored, ToBytes(stored, white));
  }
  if (stored.dim(2) % 2 == 0) RevealDrawing(stored);
  MUSTER_ASSIGN_OR_RETURN(picture.pixels, Arrange(stored, OrientationOf(bytes), channels));
  return picture;
}

absl::StatusOr<Tensor> Resize(const Tensor& pixels, ImageOptions::Size size) {
  MUSTER_ASSIGN_OR_RETURN(const Tensor narrowed, ResizeAxis(pixels, 1, size.width));
  return ResizeAxis(narrowed, 0, size.height);
}

}  // namespace muster::internal
