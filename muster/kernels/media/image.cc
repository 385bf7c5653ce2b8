// The ops on image files. As in TensorFlow, a decoder goes by the file's content, not its own name.
#include <algorithm>
#include <string>

#include "muster/kernels/array/pad.h"
#include "muster/kernels/internal/file_origins.h"
#include "muster/kernels/media/media_ops.h"
#include "muster/kernels/support/arguments.h"
#include "muster/kernels/support/image_files.h"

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
absl::StatusOr<Tensor> BytesAs(DType dtype, Tensor image) {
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

absl::StatusOr<std::string_view> ReadContents(const KernelContext& context) {
  MUSTER_RETURN_IF_ERROR(ExpectDType(context.input(0), DType::kString, "contents"));
  MUSTER_RETURN_IF_ERROR(ExpectRank(context.input(0), 0, "contents"));
  return context.input(0).scalar<std::string>();
}

// `window` is the top, the left, the height and the width.
absl::StatusOr<Tensor> CropTo(const Tensor& image, const Tensor& window) {
  MUSTER_ASSIGN_OR_RETURN(const Shape box, ReadShape(window, "crop_window"));
  if (box.rank() != 4 || box[2] == 0 || box[3] == 0 || box[2] > image.dim(0) - box[0] ||
      box[3] > image.dim(1) - box[1]) {
    return InvalidArgument("the crop_window ", box, " does not lie in an image of shape ",
                           image.shape());
  }
  return Crop(image, {{box[0], box[1], 0},
                      {image.dim(0) - box[0] - box[2], image.dim(1) - box[1] - box[3], 0}});
}

struct ImageDecoder {
  absl::StatusOr<Tensor> Animation(std::string_view bytes) const {
    if (channels != 0 && channels != 3)
      return InvalidArgument("a GIF has 3 channels, not ", channels);
    MUSTER_ASSIGN_OR_RETURN(const Tensor frames, DecodeGif(bytes));
    if (op == "DecodeGif" || (op == "DecodeImage" && animates)) return BytesAs(dtype, frames);
    if (op == "DecodeImage" || frames.dim(0) == 1) return BytesAs(dtype, frames.Row(0));
    return InvalidArgument("the GIF has ", frames.dim(0),
                           " frames; use decode_gif or decode_image");
  }

  absl::StatusOr<Tensor> Decode(std::string_view bytes) const {
    const bool is_jpeg = bytes.starts_with("\xFF\xD8\xFF");
    const bool is_bmp = bytes.starts_with("BM");
    if ((op == "DecodeAndCropJpeg" && !is_jpeg) ||
        (op != "DecodeImage" && is_bmp != (op == "DecodeBmp"))) {
      return InvalidArgument("it cannot read data that starts with ", Quote(bytes.substr(0, 8)),
                             "; decode_image takes any image");
    }
    if (is_jpeg || is_bmp) {
      MUSTER_ASSIGN_OR_RETURN(
          Tensor image, is_bmp ? DecodeBmp(bytes, channels) : DecodeJpeg(bytes, channels, jpeg));
      return BytesAs(dtype, std::move(image));
    }
    if (bytes.starts_with("\x89PNG\r\n\x1A\n")) {
      MUSTER_ASSIGN_OR_RETURN(Tensor image, DecodePng(bytes, channels, dtype != DType::kUInt8));
      return PngAs(dtype, std::move(image));
    }
    if (bytes.starts_with("GIF8")) return Animation(bytes);
    return InvalidArgument("expected a JPEG, PNG, GIF or BMP, but the data starts with ",
                           Quote(bytes.substr(0, 8)));
  }

  absl::Status operator()(KernelContext& context) const {
    MUSTER_ASSIGN_OR_RETURN(const std::string_view bytes, ReadContents(context));
    MUSTER_ASSIGN_OR_RETURN(Tensor image, Decode(bytes));
    if (context.num_inputs() > 1) return SetResult(context, CropTo(image, context.input(1)));
    if (op == "DecodeGif" && image.rank() == 3)
      return SetResult(context, image.Reshaped(image.shape().WithLeading(1)));
    return SetResult(context, std::move(image));
  }

  std::string op;
  int channels;
  DType dtype;
  JpegOptions jpeg;
  bool animates;
};

absl::Status ExtractJpegShape(KernelContext& context, DType dtype) {
  MUSTER_ASSIGN_OR_RETURN(const std::string_view bytes, ReadContents(context));
  MUSTER_ASSIGN_OR_RETURN(const Shape shape, MeasureJpeg(bytes));
  return SetResult(context, MakeIntegers(dtype, {shape.rank()}, shape));
}

absl::StatusOr<Kernel> MakeExtractJpegShape(NodeInfo& node) {
  return NamingTheFile([dtype = node.Get("output_type", DType::kInt32)](KernelContext& context) {
    return ExtractJpegShape(context, dtype);
  });
}

absl::Status EncodeWithQuality(KernelContext& context) {
  const Tensor& image = context.input(0);
  if (image.dtype() != DType::kUInt8 || image.rank() != 3 ||
      (image.dim(2) != 1 && image.dim(2) != 3)) {
    return InvalidArgument("expected a uint8 image of 1 or 3 channels, but got ",
                           image.TypeString());
  }
  MUSTER_ASSIGN_OR_RETURN(const int quality, ReadScalar<int32_t>(context.input(1), "quality"));
  if (quality < 0 || quality > 100)
    return InvalidArgument("quality must be from 0 to 100, but is ", quality);
  MUSTER_ASSIGN_OR_RETURN(std::string bytes, EncodeJpeg(image, quality));
  return SetResult(context, Tensor::Scalar(std::move(bytes)));
}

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
  const int channels = node.Get("channels", node.op() == "DecodeGif" ? 3 : 0);
  if (channels < 0 || channels == 2 || channels > 4) {
    return InvalidArgument("channels must be 0, 1, 3 or 4, but is ", channels);
  }
  const DType dtype = node.Get("dtype", DType::kUInt8);
  if (dtype != DType::kUInt8 && dtype != DType::kUInt16 && dtype != DType::kFloat32) {
    return InvalidArgument("an image cannot be read as ", dtype);
  }
  MUSTER_ASSIGN_OR_RETURN(const JpegOptions jpeg, ReadJpegOptions(node));
  return NamingTheFile(
      ImageDecoder{node.op(), channels, dtype, jpeg, node.Get("expand_animations", true)});
}

}  // namespace

absl::Status CheckImageSize(int64_t height, int64_t width, int channels) {
  constexpr int64_t kMaxSamples = int64_t{1} << 29;
  const Shape shape = {height, width, channels};
  if (shape.ElementCount().value_or(kMaxSamples) < kMaxSamples) return absl::OkStatus();
  return InvalidArgument("an image of shape ", shape, " is too large");
}

void AddImageDecodingOps(OpTable& ops) {
  for (const char* const name :
       {"DecodeJpeg", "DecodePng", "DecodeGif", "DecodeBmp", "DecodeImage"}) {
    ops.Add(name, "contents -> image", MakeImageDecoder,
            {.shape_from_data = true, .expands = true});
  }
  ops.Add("DecodeAndCropJpeg", "contents, crop_window -> image", MakeImageDecoder,
          {.shape_from_data = true, .expands = true});
  ops.Add("ExtractJpegShape", "contents -> image_shape", MakeExtractJpegShape);
  ops.Add("EncodeJpegVariableQuality", "images, quality -> contents", EncodeWithQuality);
}

}  // namespace muster::internal
