#include <array>
#include <csetjmp>
#include <cstdio>
#include <vector>

// libjpeg's headers need <cstdio> before them, and in this order.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "absl/functional/function_ref.h"
#include "muster/base/status.h"
#include "muster/kernels/text/image.h"

namespace muster::internal {
namespace {

// Each scan of a progressive image passes over all of it, and takes only a few bytes to ask for.
constexpr int kMaxScans = 500;

class JpegReader {
 public:
  explicit JpegReader(const JpegOptions& options) : options_(options) {
    info_.err = jpeg_std_error(&errors_);
    info_.client_data = this;
    errors_.error_exit = Fail;
    errors_.emit_message = Warn;
    progress_.progress_monitor = LimitScans;
  }
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;
  ~JpegReader() { jpeg_destroy_decompress(&info_); }

  absl::StatusOr<Tensor> Read(std::string_view bytes, int channels) {
    MUSTER_RETURN_IF_ERROR(Guarded([&] { ReadHeader(bytes, channels); }));
    MUSTER_RETURN_IF_ERROR(
        CheckImageSize(info_.image_height, info_.image_width, info_.num_components));
    const bool inked = info_.out_color_space == JCS_CMYK;
    const Shape shape = {info_.output_height, info_.output_width,
                         inked ? 3 : info_.output_components};
    MUSTER_ASSIGN_OR_RETURN(Tensor image, Tensor::Allocate(DType::kUInt8, shape));
    std::vector<uint8_t> inks(inked ? 4 * info_.output_width : 0);
    MUSTER_RETURN_IF_ERROR(Guarded([&] { ReadRows(inks, image); }));
    return image;
  }

 private:
  // libjpeg can report an error only by not returning, so `step` must hold nothing to destroy.
  absl::Status Guarded(absl::FunctionRef<void()> step) {
    if (setjmp(failure_) == 0) {
      step();
      return absl::OkStatus();
    }
    if (info_.input_scan_number > kMaxScans) {
      return InvalidArgument("the JPEG has more than ", kMaxScans, " scans");
    }
    std::array<char, JMSG_LENGTH_MAX> message{};
    errors_.format_message(reinterpret_cast<j_common_ptr>(&info_), message.data());
    return InvalidArgument("invalid JPEG: ", message.data());
  }

  static JpegReader& Of(j_common_ptr info) { return *static_cast<JpegReader*>(info->client_data); }

  static void Fail(j_common_ptr info) { std::longjmp(Of(info).failure_, 1); }

  static void Warn(j_common_ptr info, int /*level*/) {
    if (info->err->msg_code == JWRN_JPEG_EOF && !Of(info).options_.recover_truncated) Fail(info);
  }

  static void LimitScans(j_common_ptr info) {
    if (Of(info).info_.input_scan_number > kMaxScans) Fail(info);
  }

  void ReadHeader(std::string_view bytes, int channels) {
    jpeg_create_decompress(&info_);
    info_.progress = &progress_;
    jpeg_mem_src(&info_, reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
    jpeg_read_header(&info_, TRUE);
    if (channels == 1 || (channels == 0 && info_.num_components == 1)) {
      info_.out_color_space = JCS_GRAYSCALE;
    } else if (info_.out_color_space != JCS_CMYK) {
      info_.out_color_space = JCS_RGB;
    }
    info_.scale_num = 1;
    info_.scale_denom = options_.ratio;
    info_.do_fancy_upsampling = options_.fancy_upscaling ? TRUE : FALSE;
    info_.dct_method = options_.accurate ? JDCT_ISLOW : JDCT_IFAST;
    jpeg_calc_output_dimensions(&info_);
  }

  // `inks` is room for a row of CMYK, or empty if the image is not that.
  void ReadRows(std::span<uint8_t> inks, Tensor& image) {
    jpeg_start_decompress(&info_);
    for (int64_t y = 0; y < image.dim(0); ++y) {
      uint8_t* const row = image.mutable_data<uint8_t>() + y * image.dim(1) * image.dim(2);
      uint8_t* target = inks.empty() ? row : inks.data();
      jpeg_read_scanlines(&info_, &target, 1);
      InksToRgb(inks, row);
    }
  }

  // Adobe's files store the inks inverted.
  void InksToRgb(std::span<const uint8_t> inks, uint8_t* rgb) const {
    const auto light = [&](size_t i) {
      return info_.saw_Adobe_marker != 0 ? inks[i] : 255 - inks[i];
    };
    for (size_t pixel = 0; pixel < inks.size(); pixel += 4) {
      for (size_t ink = 0; ink < 3; ++ink) *rgb++ = light(pixel + ink) * light(pixel + 3) / 255;
    }
  }

  JpegOptions options_;
  jpeg_decompress_struct info_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf failure_{};
};

}  // namespace

absl::StatusOr<Tensor> DecodeJpeg(std::string_view bytes, int channels,
                                  const JpegOptions& options) {
  if (channels == 4) return InvalidArgument("a JPEG cannot be read as 4 channels");
  return JpegReader(options).Read(bytes, channels);
}

}  // namespace muster::internal
