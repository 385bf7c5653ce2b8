// The ops that decode images. As in TensorFlow, each goes by the file's content, not its own name.
#include "muster/kernels/text/image.h"

#include <algorithm>
#include <string>

#include "muster/kernels/internal/arguments.h"
#include "muster/kernels/text/text_ops.h"

namespace muster::internal {
namespace {

template <typename From, typename To>
absl::StatusOr<Tensor> Scaled(const Tensor& image, To factor) {
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(kDTypeOf<To>, image.shape()));
  std::ranges::transform(image.values<From>(), out.mutable_data<To>(),
                         [&](From sample) { return static_cast<To>(sample * factor); });
  return out;
}

// Floats run from 0 to 1.
absl::StatusOr<Tensor> JpegAs(DType dtype, Tensor image) {
  if (dtype == DType::kUInt16) return Scaled<uint8_t, uint16_t>(image, 0x100);
  if (dtype == DType::kFloat32) return Scaled<uint8_t>(image, 1.0F / 0xFF);
  return image;
}

absl::StatusOr<Tensor> PngAs(DType dtype, Tensor image) {
  if (dtype != DType::kUInt8 && image.dtype() == DType::kUInt8) {
    MUSTER_ASSIGN_OR_RETURN(image, Scaled<uint8_t, uint16_t>(image, 0x101));
  }
  if (dtype == DType::kFloat32) return Scaled<uint16_t>(image, 1.0F / 0xFFFF);
  return image;
}

struct ImageDecoder {
  absl::StatusOr<Tensor> Decode(std::string_view bytes) const {
    if (bytes.starts_with("\xFF\xD8\xFF")) {
      MUSTER_ASSIGN_OR_RETURN(Tensor image, DecodeJpeg(bytes, channels, jpeg));
      return JpegAs(dtype, std::move(image));
    }
    if (bytes.starts_with("\x89PNG\r\n\x1A\n")) {
      MUSTER_ASSIGN_OR_RETURN(Tensor image, DecodePng(bytes, channels, dtype != DType::kUInt8));
      return PngAs(dtype, std::move(image));
    }
    return InvalidArgument("expected a JPEG or a PNG, but the data starts with ",
                           Quote(bytes.substr(0, 8)));
  }

  absl::Status operator()(KernelContext& context) const {
    const Tensor& contents = context.input(0);
    MUSTER_RETURN_IF_ERROR(ExpectDType(contents, DType::kString, "contents"));
    MUSTER_RETURN_IF_ERROR(ExpectRank(contents, 0, "contents"));
    return SetResult(context, Decode(contents.scalar<std::string>()));
  }

  int channels;
  DType dtype;
  JpegOptions jpeg;
};

absl::StatusOr<JpegOptions> ReadJpegOptions(NodeInfo& node) {
  const int ratio = node.Get("ratio", 1);
  if (ratio != 1 && ratio != 2 && ratio != 4 && ratio != 8) {
    return InvalidArgument("ratio must be 1, 2, 4 or 8, but is ", ratio);
  }
  const auto method = node.Get<std::string>("dct_method", "");
  if (!method.empty() && method != "INTEGER_FAST" && method != "INTEGER_ACCURATE") {
    return InvalidArgument("unknown dct_method ", Quote(method));
  }
  return JpegOptions{.ratio = ratio,
                     .fancy_upscaling = node.Get("fancy_upscaling", true),
                     .accurate = method == "INTEGER_ACCURATE",
                     .recover_truncated = node.Get("try_recover_truncated", false)};
}

absl::StatusOr<Kernel> MakeImageDecoder(NodeInfo& node) {
  const int channels = node.Get("channels", 0);
  if (channels < 0 || channels == 2 || channels > 4) {
    return InvalidArgument("channels must be 0, 1, 3 or 4, but is ", channels);
  }
  const DType dtype = node.Get("dtype", DType::kUInt8);
  if (dtype != DType::kUInt8 && dtype != DType::kUInt16 && dtype != DType::kFloat32) {
    return InvalidArgument("an image cannot be read as ", dtype);
  }
  MUSTER_ASSIGN_OR_RETURN(const JpegOptions jpeg, ReadJpegOptions(node));
  return ImageDecoder{channels, dtype, jpeg};
}

}  // namespace

absl::Status CheckImageSize(int64_t height, int64_t width, int channels) {
  constexpr int64_t kMaxSamples = int64_t{1} << 29;
  const Shape shape = {height, width, channels};
  if (shape.ElementCount().value_or(kMaxSamples) < kMaxSamples) return absl::OkStatus();
  return InvalidArgument("an image of shape ", shape, " is too large");
}

void AddImageDecodingOps(OpTable& ops) {
  for (const char* const name : {"DecodeJpeg", "DecodePng", "DecodeImage"}) {
    ops.Add(name, "contents -> image", MakeImageDecoder);
  }
}

}  // namespace muster::internal
