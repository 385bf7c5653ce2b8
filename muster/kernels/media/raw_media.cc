// BMP images and WAV sounds, which hold their samples as they are after a short header.
#include <algorithm>
#include <cstring>
#include <string_view>

#include "muster/kernels/internal/file_origins.h"
#include "muster/kernels/media/media_ops.h"
#include "muster/kernels/support/arguments.h"
#include "muster/kernels/support/image_files.h"

namespace muster::internal {
namespace {

// Little-endian, as both formats are. Zero if the bytes end before it does.
template <typename T>
T NumberAt(std::string_view bytes, size_t offset) {
  T number = 0;
  if (offset + sizeof(T) <= bytes.size()) std::memcpy(&number, bytes.data() + offset, sizeof(T));
  return number;
}

struct Wave {
  int64_t channels = 0;
  int32_t rate = 0;
  std::string_view samples;
};

absl::StatusOr<Wave> ReadWave(std::string_view bytes) {
  if (bytes.size() < 12 || !bytes.starts_with("RIFF") || bytes.substr(8, 4) != "WAVE") {
    return InvalidArgument("expected a WAV, but the data starts with ", Quote(bytes.substr(0, 12)));
  }
  Wave wave;
  for (bytes.remove_prefix(12); bytes.size() >= 8;) {
    const size_t size = NumberAt<uint32_t>(bytes, 4);
    const std::string_view chunk = bytes.substr(8, size);
    if (chunk.size() < size) return InvalidArgument("the WAV is cut short");
    if (bytes.starts_with("fmt ")) {
      if (NumberAt<uint16_t>(chunk, 0) != 1 || NumberAt<uint16_t>(chunk, 14) != 16)
        return InvalidArgument("a WAV must hold 16-bit PCM");
      wave = {NumberAt<uint16_t>(chunk, 2), NumberAt<int32_t>(chunk, 4)};
    } else if (bytes.starts_with("data") && wave.channels > 0) {
      wave.samples = chunk;
      return wave;
    }
    bytes.remove_prefix(std::min(bytes.size(), 8 + size + size % 2));
  }
  return InvalidArgument("the WAV has no format or no data");
}

// Samples beyond the sound's are zero, and channels beyond its own repeat the last.
absl::Status DecodeWav(KernelContext& context, int64_t samples, int64_t channels) {
  MUSTER_RETURN_IF_ERROR(ExpectDType(context.input(0), DType::kString, "contents"));
  MUSTER_RETURN_IF_ERROR(ExpectRank(context.input(0), 0, "contents"));
  MUSTER_ASSIGN_OR_RETURN(const Wave wave, ReadWave(context.input(0).scalar<std::string>()));
  const int64_t held = std::ssize(wave.samples) / 2 / wave.channels;
  MUSTER_ASSIGN_OR_RETURN(
      Tensor audio, Tensor::Zeros(DType::kFloat32, {samples == -1 ? held : samples,
                                                    channels == -1 ? wave.channels : channels}));
  for (int64_t i = 0; i < std::min(held, audio.dim(0)) * audio.dim(1); ++i) {
    const int64_t place =
        i / audio.dim(1) * wave.channels + std::min(i % audio.dim(1), wave.channels - 1);
    audio.mutable_data<float>()[i] =
        static_cast<float>(NumberAt<int16_t>(wave.samples, 2 * place)) * 0x1p-15F;
  }
  context.SetOutput(1, Tensor::Scalar(wave.rate));
  return SetResult(context, std::move(audio));
}

}  // namespace

// Like TensorFlow, it takes a pixel of one byte as grey, whatever the palette says.
absl::StatusOr<Tensor> DecodeBmp(std::string_view bytes, int channels) {
  const int64_t start = NumberAt<uint32_t>(bytes, 10);
  const int64_t width = NumberAt<int32_t>(bytes, 18);
  const int64_t signed_height =
      NumberAt<int32_t>(bytes, 22);  // Rows run upwards if it is positive.
  const int bits = NumberAt<uint16_t>(bytes, 28);
  const auto compression = NumberAt<uint32_t>(bytes, 30);
  constexpr uint32_t kBitFields = 3;
  if ((bits != 8 && bits != 24 && bits != 32) || (compression != 0 && compression != kBitFields)) {
    return InvalidArgument("a BMP must be uncompressed, with 8, 24 or 32 bits a pixel");
  }
  const int stored = bits / 8;
  if (channels == 0) channels = stored;
  if (channels == 1 && stored > 1)
    return InvalidArgument("a BMP in colour cannot be read as one channel");
  const int64_t height = std::abs(signed_height);
  MUSTER_RETURN_IF_ERROR(CheckImageSize(height, width, channels));
  const int64_t row_bytes = (stored * width + 3) / 4 * 4;
  if (width == 0 || height == 0 || start + height * row_bytes > std::ssize(bytes)) {
    return InvalidArgument("the BMP is empty, or cut short");
  }
  MUSTER_ASSIGN_OR_RETURN(Tensor image, Tensor::Allocate(DType::kUInt8, {height, width, channels}));
  uint8_t* next = image.mutable_data<uint8_t>();
  for (int64_t y = 0; y < height; ++y) {
    const char* pixel = bytes.data() + start + (signed_height > 0 ? height - 1 - y : y) * row_bytes;
    for (int64_t x = 0; x < width; ++x, pixel += stored) {
      for (int c = 0; c < std::min(channels, 3); ++c) *next++ = pixel[stored == 1 ? 0 : 2 - c];
      if (channels == 4) *next++ = stored == 4 ? pixel[3] : 0xFF;
    }
  }
  return image;
}

void AddSoundOps(OpTable& ops) {
  ops.Add(
      "DecodeWav", "contents -> audio, sample_rate",
      [](NodeInfo& node) -> Kernel {
        return NamingTheFile([samples = node.Get("desired_samples", -1),
                              channels = node.Get("desired_channels", -1)](KernelContext& context) {
          return DecodeWav(context, samples, channels);
        });
      },
      {.shape_from_data = true, .expands = true});
}

}  // namespace muster::internal
