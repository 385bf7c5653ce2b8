#include <array>
#include <csetjmp>
#include <cstdio>
#include <cstdlib>
#include <vector>

// libjpeg's headers need <cstdio> before them, and in this order.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "absl/functional/function_ref.h"
#include "muster/base/status.h"
#include "muster/kernels/support/image_files.h"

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

  absl::StatusOr<Shape> Measure(std::string_view bytes) {
    MUSTER_RETURN_IF_ERROR(Guarded([&] { ReadHeader(bytes, 0); }));
    return Shape{info_.output_height, info_.output_width, info_.output_components};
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

class JpegWriter {
 public:
  JpegWriter() {
    info_.err = jpeg_std_error(&errors_);
    info_.client_data = this;
    errors_.error_exit = [](j_common_ptr info) {
      std::longjmp(static_cast<JpegWriter*>(info->client_data)->failure_, 1);
    };
  }
  JpegWriter(const JpegWriter&) = delete;
  JpegWriter& operator=(const JpegWriter&) = delete;
  ~JpegWriter() {
    if (info_.dest != nullptr)
      info_.dest->term_destination(&info_);  // Says where the bytes are now.
    jpeg_destroy_compress(&info_);
    std::free(bytes_);
  }

  absl::StatusOr<std::string> Write(const Tensor& image, int quality) {
    if (setjmp(failure_) != 0)
      return InvalidArgument("cannot encode ", image.TypeString(), " as a JPEG");
    jpeg_create_compress(&info_);
    jpeg_mem_dest(&info_, &bytes_, &size_);
    info_.image_height = image.dim(0);
    info_.image_width = image.dim(1);
    info_.input_components = static_cast<int>(image.dim(2));
    info_.in_color_space = image.dim(2) == 1 ? JCS_GRAYSCALE : JCS_RGB;
    jpeg_set_defaults(&info_);
    info_.density_unit = 1;  // TensorFlow says 300 dots an inch.
    info_.X_density = info_.Y_density = 300;
    jpeg_set_quality(&info_, quality, TRUE);
    jpeg_start_compress(&info_, TRUE);
    while (info_.next_scanline < info_.image_height) {
      auto* row = const_cast<uint8_t*>(image.data<uint8_t>()) +
                  info_.next_scanline * image.dim(1) * image.dim(2);
      jpeg_write_scanlines(&info_, &row, 1);
    }
    jpeg_finish_compress(&info_);
    return std::string(reinterpret_cast<const char*>(bytes_), size_);
  }

 private:
  jpeg_compress_struct info_{};
  jpeg_error_mgr errors_{};
  std::jmp_buf failure_{};
  unsigned char* bytes_ = nullptr;
  unsigned long size_ = 0;
};

}  // namespace

absl::StatusOr<Shape> MeasureJpeg(std::string_view bytes) { return JpegReader({}).Measure(bytes); }

absl::StatusOr<std::string> EncodeJpeg(const Tensor& image, int quality) {
  MUSTER_RETURN_IF_ERROR(
      CheckImageSize(image.dim(0), image.dim(1), static_cast<int>(image.dim(2))));
  return JpegWriter().Write(image, quality);
}

absl::StatusOr<Tensor> DecodeJpeg(std::string_view bytes, int channels,
                                  const JpegOptions& options) {
  if (channels == 4) return InvalidArgument("a JPEG cannot be read as 4 channels");
  return JpegReader(options).Read(bytes, channels);
}

}  // namespace muster::internal
