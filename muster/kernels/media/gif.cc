#include <gif_lib.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <vector>

#include "muster/base/status.h"
#include "muster/kernels/support/image_files.h"

namespace muster::internal {
namespace {

struct Frame {
  GifImageDesc place;
  int transparent;
  std::vector<GifColorType> palette;
  std::vector<GifPixelType> pixels;
};

class GifReader {
 public:
  explicit GifReader(std::string_view bytes)
      : rest_(bytes), file_(DGifOpen(this, Take, &open_error_)) {}
  GifReader(const GifReader&) = delete;
  GifReader& operator=(const GifReader&) = delete;
  ~GifReader() { DGifCloseFile(file_, nullptr); }

  // As in TensorFlow, the canvas is as large as the largest frame, and each is drawn over the last.
  absl::StatusOr<Tensor> Read() {
    if (file_ == nullptr) return Failure();
    for (GifRecordType record = UNDEFINED_RECORD_TYPE; record != TERMINATE_RECORD_TYPE;) {
      if (DGifGetRecordType(file_, &record) != GIF_OK) return Failure();
      if (record == EXTENSION_RECORD_TYPE) MUSTER_RETURN_IF_ERROR(ReadExtension());
      if (record == IMAGE_DESC_RECORD_TYPE) MUSTER_RETURN_IF_ERROR(ReadFrame());
    }
    if (frames_.empty()) return InvalidArgument("the GIF has no frames");
    MUSTER_ASSIGN_OR_RETURN(
        Tensor out, Tensor::Zeros(DType::kUInt8, {std::ssize(frames_), height_, width_, 3}));
    const int64_t size = height_ * width_ * 3;
    uint8_t* canvas = out.mutable_data<uint8_t>();
    for (const Frame& frame : frames_) {
      if (&frame != frames_.data()) std::memcpy(canvas, canvas - size, size);
      MUSTER_RETURN_IF_ERROR(Draw(frame, canvas));
      canvas += size;
    }
    return out;
  }

 private:
  static int Take(GifFileType* file, GifByteType* out, int wanted) {
    std::string_view& rest = static_cast<GifReader*>(file->UserData)->rest_;
    const size_t count = rest.copy(reinterpret_cast<char*>(out), wanted);
    rest.remove_prefix(count);
    return static_cast<int>(count);
  }

  absl::Status Failure() const {
    const char* const cause = GifErrorString(file_ != nullptr ? file_->Error : open_error_);
    return InvalidArgument("invalid GIF: ", cause != nullptr ? cause : "it is malformed");
  }

  absl::Status ReadExtension() {
    int code = 0;
    GifByteType* block = nullptr;
    if (DGifGetExtension(file_, &code, &block) != GIF_OK) return Failure();
    GraphicsControlBlock control;
    if (code == GRAPHICS_EXT_FUNC_CODE && block != nullptr &&
        DGifExtensionToGCB(block[0], block + 1, &control) == GIF_OK) {
      transparent_ = control.TransparentColor;
    }
    while (block != nullptr) {
      if (DGifGetExtensionNext(file_, &block) != GIF_OK) return Failure();
    }
    return absl::OkStatus();
  }

  absl::Status ReadFrame() {
    constexpr size_t kMostFrames = 1 << 16;
    if (DGifGetImageDesc(file_) != GIF_OK) return Failure();
    const GifImageDesc& place = file_->Image;
    const ColorMapObject* const palette =
        place.ColorMap != nullptr ? place.ColorMap : file_->SColorMap;
    if (palette == nullptr || place.Width < 1 || place.Height < 1)
      return InvalidArgument("a frame of the GIF has no colours or no pixels");
    if (frames_.size() == kMostFrames)
      return InvalidArgument("the GIF has more than ", kMostFrames, " frames");
    height_ = std::max<int64_t>(height_, place.Height);
    width_ = std::max<int64_t>(width_, place.Width);
    MUSTER_RETURN_IF_ERROR(CheckImageSize((std::ssize(frames_) + 1) * height_, width_, 3));
    frames_.push_back({place,
                       std::exchange(transparent_, NO_TRANSPARENT_COLOR),
                       {palette->Colors, palette->Colors + palette->ColorCount},
                       std::vector<GifPixelType>(static_cast<size_t>(place.Height) * place.Width)});
    if (!place.Interlace) return ReadRows(0, 1);
    for (const auto& [first, step] : {std::pair{0, 8}, {4, 8}, {2, 4}, {1, 2}})
      MUSTER_RETURN_IF_ERROR(ReadRows(first, step));
    return absl::OkStatus();
  }

  absl::Status ReadRows(int first, int step) {
    Frame& frame = frames_.back();
    for (int64_t y = first; y < frame.place.Height; y += step) {
      if (DGifGetLine(file_, &frame.pixels[y * frame.place.Width], frame.place.Width) != GIF_OK)
        return Failure();
    }
    return absl::OkStatus();
  }

  absl::Status Draw(const Frame& frame, uint8_t* canvas) const {
    const GifImageDesc& place = frame.place;
    for (int64_t y = 0; y < place.Height && place.Top + y < height_; ++y) {
      for (int64_t x = 0; x < place.Width && place.Left + x < width_; ++x) {
        const int index = frame.pixels[y * place.Width + x];
        if (index == frame.transparent) continue;
        if (index >= std::ssize(frame.palette))
          return InvalidArgument("the GIF has no colour ", index);
        std::memcpy(canvas + 3 * ((place.Top + y) * width_ + place.Left + x), &frame.palette[index],
                    3);
      }
    }
    return absl::OkStatus();
  }

  std::string_view rest_;
  int open_error_ = 0;
  GifFileType* file_;
  int transparent_ = NO_TRANSPARENT_COLOR;  // Of the next frame.
  std::vector<Frame> frames_;
  int64_t height_ = 0;
  int64_t width_ = 0;
};

}  // namespace

absl::StatusOr<Tensor> DecodeGif(std::string_view bytes) { return GifReader(bytes).Read(); }

}  // namespace muster::internal
