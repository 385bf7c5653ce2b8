// Images as files. Unless it says otherwise, an image has the shape [height, width, channels].
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "muster/values/tensor.h"

namespace muster::internal {

struct JpegOptions {
  int ratio = 1;  // Shrinks the image by 1, 2, 4 or 8.
  bool fancy_upscaling = true;
  bool accurate = false;  // Whether to use the slower of the integer transforms.
  bool recover_truncated = false;
};

// A small file can claim any size, so this fails from 2^29 samples up.
absl::Status CheckImageSize(int64_t height, int64_t width, int channels);

// Gives uint8. `channels` is 1 or 3, or 0 for as many as the image has.
absl::StatusOr<Tensor> DecodeJpeg(std::string_view bytes, int channels, const JpegOptions& options);

// Gives uint16 if `deep` and the image has 16 bits, and otherwise uint8. `channels` is 1, 3 or 4,
// or 0 for as many as the image has.
absl::StatusOr<Tensor> DecodePng(std::string_view bytes, int channels, bool deep);

// The shape that DecodeJpeg would give, from the header alone.
absl::StatusOr<Shape> MeasureJpeg(std::string_view bytes);

// `image` is uint8 with 1 or 3 channels, and `quality` is from 0 to 100.
absl::StatusOr<std::string> EncodeJpeg(const Tensor& image, int quality);

// Gives uint8[frames, height, width, 3].
absl::StatusOr<Tensor> DecodeGif(std::string_view bytes);

// Gives uint8. `channels` is 1, 3 or 4, or 0 for as many as the image has.
absl::StatusOr<Tensor> DecodeBmp(std::string_view bytes, int channels);

}  // namespace muster::internal
