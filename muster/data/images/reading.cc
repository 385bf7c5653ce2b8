// Reads the files of a folder of images into one tensor.
#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>
#include <map>
#include <mutex>

#include "absl/functional/function_ref.h"
#include "muster/base/scheduler.h"
#include "muster/base/status.h"
#include "muster/base/support/files/file_system.h"
#include "muster/data/images/picture.h"
#include "muster/data/support/image_folder.h"

namespace muster::internal {
namespace {

namespace fs = std::filesystem;
using Size = ImageOptions::Size;

// A dense layer on photographs as a camera takes them would have billions of weights.
constexpr int64_t kLongestKeptSide = 128;
constexpr int64_t kShrunkSide = 64;
constexpr uintmax_t kMaxFileBytes = uintmax_t{1} << 30;
constexpr uint16_t kFullWhite = 0xFFFF;

using Visit = absl::FunctionRef<absl::Status(int64_t index, std::string_view bytes)>;

absl::Status VisitFile(const fs::path& file, int64_t index, Visit visit) {
  std::error_code error;
  if (fs::file_size(file, error) > kMaxFileBytes && !error) {
    return ResourceExhausted("the image ", Quote(file.string()), " has over ", kMaxFileBytes,
                             " bytes");
  }
  MUSTER_ASSIGN_OR_RETURN(const std::string bytes, ReadWholeFile(file));
  const absl::Status status = visit(index, bytes);
  if (status.ok()) return status;
  return Error(status.code(), "cannot read the image ", Quote(file.string()), ": ",
               status.message());
}

// In parallel. The error is that of the first file that fails, whichever thread is quickest.
absl::Status ForEachFile(std::span<const fs::path> files, Visit visit) {
  std::mutex mutex;
  std::atomic<int64_t> first_failed = std::ssize(files);
  absl::Status failure;
  Scheduler::Default()->ParallelFor(std::ssize(files), [&](int64_t index) {
    if (index > first_failed) return;
    absl::Status status = VisitFile(files[index], index, visit);
    const std::scoped_lock lock(mutex);
    if (status.ok() || index > first_failed) return;
    first_failed = index;
    failure = std::move(status);
  });
  return failure;
}

Size UsualSize(std::span<const PictureFacts> facts) {
  std::map<Size, int64_t> counts;
  int64_t most = 0;
  for (const PictureFacts& picture : facts) most = std::max(most, ++counts[picture.size]);
  // If all the sizes differ, the middle one stands for them best.
  std::erase_if(counts, [&](const auto& entry) { return entry.second < most; });
  const Size size = std::next(counts.begin(), std::ssize(counts) / 2)->first;
  const int64_t longer = std::max(size.height, size.width);
  if (longer <= kLongestKeptSide) return size;
  const auto shrink = [&](int64_t side) {
    return std::max<int64_t>(1, (side * kShrunkSide + longer / 2) / longer);
  };
  return {shrink(size.height), shrink(size.width)};
}

// [height,width,channel]
absl::StatusOr<Shape> ChooseShape(std::span<const fs::path> files, const ImageOptions& options) {
  if (options.size && (options.size->height < 1 || options.size->width < 1)) {
    return InvalidArgument("an image cannot be ", options.size->height, "x", options.size->width);
  }
  if (options.channels.value_or(1) != 1 && options.channels != 3) {
    return InvalidArgument("an image is read with 1 or 3 channels, and not ", *options.channels);
  }
  std::vector<PictureFacts> facts(options.size && options.channels ? 0 : files.size());
  MUSTER_RETURN_IF_ERROR(ForEachFile(files.first(facts.size()),
                                     [&](int64_t index, std::string_view bytes) -> absl::Status {
                                       MUSTER_ASSIGN_OR_RETURN(facts[index], MeasurePicture(bytes));
                                       return absl::OkStatus();
                                     }));
  const Size size = options.size ? *options.size : UsualSize(facts);
  const bool all_grey = std::ranges::all_of(facts, &PictureFacts::is_grey);
  return Shape{size.height, size.width, options.channels.value_or(all_grey ? 1 : 3)};
}

// What decoding found out about all the files.
struct Findings {
  int64_t resized = 0;
  uint16_t greatest_deep_sample = 0;
};

absl::StatusOr<Findings> DecodeAll(std::span<const fs::path> files,
                                   std::span<const int64_t> row_of_file, uint16_t white,
                                   Tensor& all) {
  const Size size{all.dim(1), all.dim(2)};
  std::byte* const out = all.mutable_bytes();
  std::mutex mutex;
  Findings findings;
  MUSTER_RETURN_IF_ERROR(
      ForEachFile(files, [&](int64_t index, std::string_view bytes) -> absl::Status {
        MUSTER_ASSIGN_OR_RETURN(const Picture picture, DecodePicture(bytes, all.dim(3), white));
        MUSTER_ASSIGN_OR_RETURN(const Tensor pixels, Resize(picture.pixels, size));
        std::memcpy(out + row_of_file[index] * pixels.byte_size(), pixels.bytes(),
                    pixels.byte_size());
        const std::scoped_lock lock(mutex);
        if (pixels.shape() != picture.pixels.shape()) ++findings.resized;
        findings.greatest_deep_sample =
            std::max(findings.greatest_deep_sample, picture.greatest_deep_sample);
        return absl::OkStatus();
      }));
  return findings;
}

}  // namespace

absl::StatusOr<Tensor> ReadImageFiles(ImageFiles& images, std::span<const int64_t> rows,
                                      const ImageOptions& options) {
  const std::span<const fs::path> files = images.files;
  MUSTER_ASSIGN_OR_RETURN(const Shape shape,
                          ChooseShape(files.first(files.size() - images.test_rows), options));
  absl::StatusOr<Tensor> all =
      Tensor::Allocate(DType::kUInt8, shape.WithLeading(std::ssize(files)));
  MUSTER_RETURN_IF_ERROR(Annotate(all.status(), "--image-size makes the images smaller"));
  std::vector<int64_t> row_of_file(files.size());
  for (int64_t row = 0; row < std::ssize(rows); ++row) row_of_file[rows[row]] = row;
  MUSTER_ASSIGN_OR_RETURN(const Findings findings, DecodeAll(files, row_of_file, kFullWhite, *all));

  // Scanners and microscopes store 10 to 14 bits in files of 16. As bytes those would be nearly
  // black.
  const int bits = std::max<int>(8, std::bit_width(findings.greatest_deep_sample));
  if (findings.greatest_deep_sample > 0 && bits <= 14) {
    const auto white = static_cast<uint16_t>((1 << bits) - 1);
    MUSTER_RETURN_IF_ERROR(DecodeAll(files, row_of_file, white, *all).status());
    images.notes.push_back(
        Concat("the 16-bit images use only ", bits, " bits, so ", white, " counts as white"));
  }
  if (findings.resized > 0) {
    images.notes.push_back(Concat(findings.resized, " of the ", files.size(),
                                  " images are resized to ", shape[0], "x", shape[1],
                                  options.size ? "" : "; --image-size chooses"));
  }
  return all;
}

}  // namespace muster::internal
