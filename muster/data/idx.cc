#include "muster/data/idx.h"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <memory>
#include <optional>

#include "muster/base/status.h"
#include "muster/base/support/files/file_system.h"

namespace muster {
namespace {

struct Encoding {
  uint8_t code;
  DType dtype;
};
constexpr std::array<Encoding, 6> kEncodings = {{{0x08, DType::kUInt8},
                                                 {0x09, DType::kInt8},
                                                 {0x0B, DType::kInt16},
                                                 {0x0C, DType::kInt32},
                                                 {0x0D, DType::kFloat32},
                                                 {0x0E, DType::kFloat64}}};

// The file is big-endian. This converts in either direction.
void SwapBytes(Tensor& tensor) {
  const size_t width = ElementSize(tensor.dtype());
  if (width == 1 || std::endian::native == std::endian::big) return;
  std::byte* const bytes = tensor.mutable_bytes();
  for (size_t at = 0; at < tensor.byte_size(); at += width)
    std::reverse(bytes + at, bytes + at + width);
}

class IdxReader {
 public:
  explicit IdxReader(const std::string& path) : path_(path) {}

  absl::StatusOr<Tensor> Read(std::optional<std::span<const int64_t>> positions) {
    MUSTER_RETURN_IF_ERROR(Open());
    MUSTER_ASSIGN_OR_RETURN(Tensor tensor, ReadHeader());
    if (!positions) {
      MUSTER_RETURN_IF_ERROR(Fill(tensor.mutable_bytes(), tensor.byte_size()));
    } else if (tensor.rank() == 0 || tensor.dim(0) != std::ssize(*positions)) {
      return InvalidArgument(Quote(path_), " holds ", tensor.TypeString(), ", but ",
                             positions->size(), " rows were expected");
    }
    for (const int64_t position : positions.value_or(std::span<const int64_t>())) {
      const size_t row_size = tensor.byte_size() / positions->size();
      MUSTER_RETURN_IF_ERROR(Fill(tensor.mutable_bytes() + position * row_size, row_size));
    }
    // Reading on to the end also makes zlib compare the checksum.
    if (gzgetc(file_.get()) >= 0) return DataLoss("is longer than its header says", header_detail_);
    MUSTER_RETURN_IF_ERROR(StreamStatus());
    SwapBytes(tensor);
    return tensor;
  }

 private:
  // Deflate shrinks nothing by more than this.
  static constexpr uintmax_t kBestCompression = 1032;

  absl::Status Open() {
    std::error_code error;
    file_size_ = std::filesystem::file_size(path_, error);
    if (error) return internal::FileFailure("read", path_, error.value());
    file_.reset(gzopen(path_.c_str(), "rbe"));
    if (file_ == nullptr) return internal::FileFailure("read", path_, errno);
    gzbuffer(file_.get(), static_cast<unsigned>(std::clamp<uintmax_t>(file_size_, 512, 1 << 17)));
    return file_size_ == 0 ? DataLoss("is empty") : absl::OkStatus();
  }

  absl::StatusOr<Tensor> ReadHeader() {
    std::array<uint8_t, 4> word{};
    MUSTER_RETURN_IF_ERROR(Fill(word.data(), word.size()));
    const auto* const encoding = std::ranges::find(kEncodings, word[2], &Encoding::code);
    if (word[0] != 0 || word[1] != 0 || encoding == kEncodings.end()) {
      return InvalidArgument(Quote(path_), " is not an IDX file, gzipped or plain: it starts with ",
                             Quote(std::string(word.begin(), word.end())));
    }
    Shape shape;
    for (int rank = word[3]; rank > 0; --rank) {
      MUSTER_RETURN_IF_ERROR(Fill(word.data(), word.size()));
      shape.push_back((int64_t{word[0]} << 24) | (word[1] << 16) | (word[2] << 8) | word[3]);
    }
    header_detail_ = Concat(": its header promises ", encoding->dtype, shape);
    const uintmax_t most_bytes = file_size_ * (gzdirect(file_.get()) != 0 ? 1 : kBestCompression);
    const std::optional<int64_t> count = shape.ElementCount();
    if (!count || *count > most_bytes / ElementSize(encoding->dtype)) {
      return DataLoss("is truncated", header_detail_);
    }
    absl::StatusOr<Tensor> tensor = Tensor::Allocate(encoding->dtype, shape);
    MUSTER_RETURN_IF_ERROR(Annotate(tensor.status(), "in ", Quote(path_)));
    return tensor;
  }

  absl::Status Fill(void* out, size_t size) {
    if (gzfread(out, 1, size, file_.get()) == size) return absl::OkStatus();
    MUSTER_RETURN_IF_ERROR(StreamStatus());
    return DataLoss("is truncated", header_detail_);
  }

  absl::Status StreamStatus() const {
    int code = Z_OK;
    gzerror(file_.get(), &code);
    if (code == Z_OK) return absl::OkStatus();
    if (code == Z_ERRNO) return internal::FileFailure("read", path_, errno);
    if (code == Z_BUF_ERROR) return DataLoss("is truncated", ": its gzip stream ends early");
    return DataLoss("is damaged", ": its gzip stream is invalid");
  }

  absl::Status DataLoss(std::string_view fault, std::string_view detail = "") const {
    return Error(absl::StatusCode::kDataLoss, Quote(path_), " ", fault, detail);
  }

  const std::string& path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_{nullptr, gzclose};
  uintmax_t file_size_ = 0;
  std::string header_detail_ = ": it ends within its header";
};

}  // namespace

absl::StatusOr<Tensor> ReadIdx(const std::string& path) {
  return IdxReader(path).Read(std::nullopt);
}

absl::StatusOr<Tensor> ReadIdx(const std::string& path, std::span<const int64_t> positions) {
  std::vector<bool> taken(positions.size());
  for (const int64_t position : positions) {
    if (position < 0 || position >= std::ssize(positions) || taken[position]) {
      return InvalidArgument("the row position ", position, " is out of range or repeated");
    }
    taken[position] = true;
  }
  return IdxReader(path).Read(positions);
}

absl::Status WriteIdx(const Tensor& tensor, const std::string& path) {
  const auto* const encoding = std::ranges::find(kEncodings, tensor.dtype(), &Encoding::dtype);
  const auto fits = [](int64_t size) { return std::in_range<uint32_t>(size); };
  if (encoding == kEncodings.end() || !std::ranges::all_of(tensor.shape(), fits)) {
    return InvalidArgument("an IDX file cannot hold ", tensor.TypeString());
  }
  std::string header = {0, 0, static_cast<char>(encoding->code), static_cast<char>(tensor.rank())};
  for (const int64_t size : tensor.shape()) {
    for (const int shift : {24, 16, 8, 0}) header += static_cast<char>(size >> shift);
  }
  Tensor content = tensor;
  if (ElementSize(tensor.dtype()) > 1) content.MakeUnique();
  SwapBytes(content);
  return internal::WriteWholeFile(
      path, {header, {reinterpret_cast<const char*>(content.bytes()), content.byte_size()}},
      internal::Durability::kCached);
}

}  // namespace muster
