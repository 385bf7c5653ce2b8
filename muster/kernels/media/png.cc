#include <png.h>

#include <array>
#include <csetjmp>
#include <cstring>

#include "absl/functional/function_ref.h"
#include "muster/base/status.h"
#include "muster/kernels/support/image_files.h"

namespace muster::internal {
namespace {

class PngReader {
 public:
  explicit PngReader(std::string_view bytes)
      : rest_(bytes),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, Fail, Ignore)),
        info_(png_create_info_struct(png_)) {}
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }

  absl::StatusOr<Tensor> Read(int channels, bool deep) {
    if (info_ == nullptr) return ResourceExhausted("no memory to read a PNG");
    MUSTER_RETURN_IF_ERROR(Guarded([&] { ReadHeader(channels, deep); }));
    const Shape shape = {png_get_image_height(png_, info_), png_get_image_width(png_, info_),
                         png_get_channels(png_, info_)};
    MUSTER_RETURN_IF_ERROR(CheckImageSize(shape[0], shape[1], static_cast<int>(shape[2])));
    const DType stored = png_get_bit_depth(png_, info_) == 16 ? DType::kUInt16 : DType::kUInt8;
    MUSTER_ASSIGN_OR_RETURN(Tensor image, Tensor::Zeros(stored, shape));
    MUSTER_RETURN_IF_ERROR(Guarded([&] { ReadRows(image); }));
    return image;
  }

 private:
  // libpng can report an error only by not returning, so `step` must hold nothing to destroy.
  absl::Status Guarded(absl::FunctionRef<void()> step) {
    if (setjmp(png_jmpbuf(png_)) != 0) {
      return InvalidArgument("invalid PNG: ", Quote(message_.data()));
    }
    step();
    return absl::OkStatus();
  }

  static void Fail(png_structp png, const char* message) {
    auto& kept = static_cast<PngReader*>(png_get_error_ptr(png))->message_;
    std::string_view(message).copy(kept.data(), kept.size() - 1);
    png_longjmp(png, 1);
  }

  static void Ignore(png_structp /*png*/, const char* /*warning*/) {}

  static void Take(png_structp png, png_bytep out, size_t count) {
    std::string_view& rest = static_cast<PngReader*>(png_get_io_ptr(png))->rest_;
    if (count > rest.size()) png_error(png, "the file is cut short");
    std::memcpy(out, rest.data(), count);
    rest.remove_prefix(count);
  }

  void ReadHeader(int channels, bool deep) {
    png_set_read_fn(png_, this, Take);
    png_read_info(png_, info_);
    const bool palette = png_get_color_type(png_, info_) == PNG_COLOR_TYPE_PALETTE;
    if (channels == 0) channels = !palette ? png_get_channels(png_, info_) : HasAlpha() ? 4 : 3;
    png_set_expand(png_);
    ChooseChannels(/*color=*/channels >= 3, /*alpha=*/channels % 2 == 0);
    if (deep) {
      png_set_swap(png_);
    } else {
      png_set_strip_16(png_);
    }
    passes_ = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
  }

  bool HasAlpha() const {
    return (png_get_color_type(png_, info_) & PNG_COLOR_MASK_ALPHA) != 0 ||
           png_get_valid(png_, info_, PNG_INFO_tRNS) != 0;
  }

  void ChooseChannels(bool color, bool alpha) {
    constexpr double kRedWeight = 0.299;
    constexpr double kGreenWeight = 0.587;
    const bool has_color = (png_get_color_type(png_, info_) & PNG_COLOR_MASK_COLOR) != 0;
    // TensorFlow does not stretch this to a byte for an image of fewer bits.
    const uint32_t opaque = (1U << png_get_bit_depth(png_, info_)) - 1;
    if (alpha && !HasAlpha()) png_set_add_alpha(png_, opaque, PNG_FILLER_AFTER);
    if (!alpha && HasAlpha()) png_set_strip_alpha(png_);
    if (color && !has_color) png_set_gray_to_rgb(png_);
    if (!color && has_color) {
      png_set_rgb_to_gray(png_, PNG_ERROR_ACTION_NONE, kRedWeight, kGreenWeight);
    }
  }

  void ReadRows(Tensor& image) {
    auto* const pixels = reinterpret_cast<png_bytep>(image.mutable_bytes());
    const size_t row_bytes = image.byte_size() / image.dim(0);
    if (row_bytes != png_get_rowbytes(png_, info_)) png_error(png_, "unexpected row length");
    for (int pass = 0; pass < passes_; ++pass) {
      for (int64_t y = 0; y < image.dim(0); ++y)
        png_read_row(png_, pixels + y * row_bytes, nullptr);
    }
    png_read_end(png_, nullptr);
  }

  std::array<char, 200> message_{};
  std::string_view rest_;
  png_structp png_;
  png_infop info_;
  int passes_ = 1;
};

}  // namespace

absl::StatusOr<Tensor> DecodePng(std::string_view bytes, int channels, bool deep) {
  return PngReader(bytes).Read(channels, deep);
}

}  // namespace muster::internal
