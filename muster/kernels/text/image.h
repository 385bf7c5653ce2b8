// Decoders of compressed images. Each gives a tensor of shape [height, width, channels].
#pragma once

#include <cstdint>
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

}  // namespace muster::internal
