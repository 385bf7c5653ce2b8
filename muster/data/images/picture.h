// One image file, from its bytes to the pixels that a model takes.
#pragma once

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "muster/data/image_options.h"
#include "muster/values/tensor.h"

namespace muster::internal {

struct PictureFacts {
  ImageOptions::Size size;  // When it is upright.
  bool is_grey = false;
};

// For a PNG or a JPEG it reads only the header.
absl::StatusOr<PictureFacts> MeasurePicture(std::string_view bytes);

struct Picture {
  Tensor pixels;  // uint8[height,width,channel]
  // The greatest sample of a file of 16 bits, and otherwise 0.
  uint16_t greatest_deep_sample = 0;
};

// Upright, with 1 or 3 `channels`. The format follows from the bytes, since files are often
// misnamed. In a file of 16 bits, the sample `white` becomes 255.
absl::StatusOr<Picture> DecodePicture(std::string_view bytes, int64_t channels, uint16_t white);

// Stretches uint8[height,width,channel] as torchvision's Resize does: bilinear, with antialiasing.
absl::StatusOr<Tensor> Resize(const Tensor& pixels, ImageOptions::Size size);

// The EXIF orientation of a JPEG or a PNG, from 1 to 8. It is 1 if the file states none.
int OrientationOf(std::string_view bytes);

// The unsigned number that these bytes of a header hold. Those beyond the end are left out.
uint32_t NumberAt(std::string_view bytes, size_t at, size_t size, bool big_endian = true);

inline constexpr std::string_view kPngStart = "\x89PNG\r\n\x1A\n";
inline constexpr std::string_view kJpegStart = "\xFF\xD8\xFF";

}  // namespace muster::internal
