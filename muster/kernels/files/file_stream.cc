#include "muster/kernels/files/file_stream.h"

#define ZLIB_CONST

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "muster/base/support/files/data_root.h"
#include "muster/engine/support/engine.h"
#include "muster/kernels/support/arguments.h"

namespace muster::internal {
namespace {

constexpr size_t kChunkBytes = size_t{32} << 10;

absl::Status SystemError(int number, std::string_view path) {
  const std::error_code error(number, std::generic_category());
  return Error(error == std::errc::permission_denied ? absl::StatusCode::kPermissionDenied
                                                     : absl::StatusCode::kInvalidArgument,
               "cannot read ", path.empty() ? "the file" : Quote(path), ": ", error.message());
}

absl::Status TooLong() {
  return ResourceExhausted("a record or line is longer than ", FileStream::kMaxRecordBytes >> 30,
                           " GiB");
}

}  // namespace

class FileStream::Inflater {
 public:
  explicit Inflater(Compression compression) {
    constexpr int kGzipHeader = 16;
    const int header = compression == Compression::kGzip ? kGzipHeader : 0;
    if (inflateInit2(&stream_, MAX_WBITS + header) != Z_OK) throw std::bad_alloc();
  }
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;
  ~Inflater() { inflateEnd(&stream_); }

  bool needs_input() const { return stream_.avail_in == 0 && (stream_.avail_out > 0 || between_); }

  // Whether the input may end here.
  bool between_streams() const { return between_; }

  void Feed(std::string_view bytes) {
    stream_.next_in = reinterpret_cast<const Bytef*>(bytes.data());
    stream_.avail_in = bytes.size();
  }

  // Some more bytes, or none. They last until the next call.
  absl::StatusOr<std::string_view> Inflate() {
    stream_.next_out = reinterpret_cast<Bytef*>(out_.data());
    stream_.avail_out = out_.size();
    const int result = inflate(&stream_, Z_NO_FLUSH);
    if (result != Z_OK && result != Z_STREAM_END && result != Z_BUF_ERROR) {
      return Error(absl::StatusCode::kDataLoss, "cannot inflate the file: ",
                   stream_.msg != nullptr ? stream_.msg : zError(result));
    }
    between_ = result == Z_STREAM_END;
    if (between_) inflateReset(&stream_);
    return std::string_view(out_.data(), out_.size() - stream_.avail_out);
  }

 private:
  z_stream stream_{};
  std::string out_ = std::string(kChunkBytes, '\0');
  bool between_ = true;
};

absl::Status DamagedFile(std::string_view path, std::string_view reason) {
  return Error(absl::StatusCode::kDataLoss, "the file ", Quote(path), " is damaged: ", reason);
}

absl::StatusOr<Compression> ParseCompression(std::string_view name) {
  if (name.empty()) return Compression::kNone;
  if (name == "GZIP") return Compression::kGzip;
  if (name == "ZLIB") return Compression::kZlib;
  return InvalidArgument("compression_type must be empty, GZIP or ZLIB, but is ", Quote(name));
}

absl::StatusOr<FileList> FileList::Read(const Tensor& paths, const Tensor& compression,
                                        const Tensor& buffer_size) {
  if (paths.dtype() != DType::kString || paths.rank() > 1) {
    return InvalidArgument("filenames must be a string or a vector of them: ", paths.TypeString());
  }
  MUSTER_ASSIGN_OR_RETURN(const auto name,
                          ReadScalar<std::string>(compression, "compression_type"));
  MUSTER_ASSIGN_OR_RETURN(const Compression parsed, ParseCompression(name));
  MUSTER_ASSIGN_OR_RETURN(const int64_t buffer, ReadScalar<int64_t>(buffer_size, "buffer_size"));
  if (buffer < 0) return InvalidArgument("buffer_size must not be negative, but is ", buffer);
  return FileList{paths, parsed};
}

absl::StatusOr<std::unique_ptr<FileStream>> FileStream::Open(const RunContext& run,
                                                             std::string_view path,
                                                             Compression compression) {
  MUSTER_ASSIGN_OR_RETURN(const std::string resolved,
                          ResolveDataPath(run.engine.options().data_root, path));
  const int descriptor = open(resolved.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
  if (descriptor < 0) return SystemError(errno, path);
  std::unique_ptr<FileStream> stream(new FileStream(descriptor));
  struct stat facts{};
  if (fstat(descriptor, &facts) != 0) return SystemError(errno, path);
  stream->size_ = facts.st_size;
  if (compression != Compression::kNone)
    stream->inflater_ = std::make_unique<Inflater>(compression);
  return stream;
}

absl::StatusOr<std::string> FileStream::ReadWhole(const RunContext& run, std::string_view path) {
  MUSTER_ASSIGN_OR_RETURN(const auto file, Open(run, path, Compression::kNone));
  std::string contents;
  for (const size_t count : {kMaxRecordBytes, size_t{1}}) {
    MUSTER_RETURN_IF_ERROR(Annotate(file->Read(run, count, contents), "file ", Quote(path)));
  }
  if (contents.size() <= kMaxRecordBytes) return contents;
  return ResourceExhausted("the file ", Quote(path), " is longer than ", kMaxRecordBytes >> 30,
                           " GiB");
}

FileStream::FileStream(int descriptor) : descriptor_(descriptor) {}
FileStream::~FileStream() { close(descriptor_); }

absl::Status FileStream::Read(const RunContext& run, size_t count, std::string& out) {
  if (count > kMaxRecordBytes) return TooLong();
  while (count > 0) {
    MUSTER_RETURN_IF_ERROR(Refill(run));
    if (unread_.empty()) break;
    const std::string_view part = unread_.substr(0, count);
    out += part;
    unread_.remove_prefix(part.size());
    count -= part.size();
  }
  return absl::OkStatus();
}

absl::Status FileStream::ReadLine(const RunContext& run, std::string& out) {
  while (out.size() <= kMaxRecordBytes) {
    MUSTER_RETURN_IF_ERROR(Refill(run));
    const size_t newline = unread_.find('\n');
    const bool found = newline != std::string_view::npos;
    const std::string_view part = found ? unread_.substr(0, newline + 1) : unread_;
    out += part;
    unread_.remove_prefix(part.size());
    if (found || part.empty()) return absl::OkStatus();
  }
  return TooLong();
}

absl::StatusOr<std::optional<std::string>> FileStream::ReadTextLine(const RunContext& run) {
  std::string line;
  MUSTER_RETURN_IF_ERROR(ReadLine(run, line));
  std::erase(line, '\r');
  if (line.empty()) return std::nullopt;
  if (line.back() == '\n') line.pop_back();
  return line;
}

absl::Status FileStream::ReadAt(const RunContext& run, uint64_t offset,
                                std::span<std::byte> out) const {
  constexpr size_t kBytesBetweenChecks = size_t{16} << 20;
  while (!out.empty()) {
    MUSTER_RETURN_IF_ERROR(run.cancel.status());
    const size_t wanted = std::min(out.size(), kBytesBetweenChecks);
    const ssize_t count =
        TEMP_FAILURE_RETRY(pread(descriptor_, out.data(), wanted, static_cast<off_t>(offset)));
    if (count < 0) return SystemError(errno, "");
    if (count == 0) return absl::DataLossError("the file is cut short");
    out = out.subspan(count);
    offset += count;
  }
  return absl::OkStatus();
}

absl::Status FileStream::Refill(const RunContext& run) {
  while (unread_.empty()) {
    MUSTER_RETURN_IF_ERROR(run.cancel.status());
    if (inflater_ == nullptr) {
      MUSTER_ASSIGN_OR_RETURN(unread_, ReadChunk());
      break;
    }
    if (inflater_->needs_input()) {
      MUSTER_ASSIGN_OR_RETURN(const std::string_view chunk, ReadChunk());
      if (chunk.empty() && inflater_->between_streams()) break;
      if (chunk.empty()) return absl::DataLossError("the compressed file is cut short");
      inflater_->Feed(chunk);
    }
    MUSTER_ASSIGN_OR_RETURN(unread_, inflater_->Inflate());
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string_view> FileStream::ReadChunk() {
  chunk_.resize(kChunkBytes);
  const ssize_t count = TEMP_FAILURE_RETRY(read(descriptor_, chunk_.data(), chunk_.size()));
  if (count < 0) return SystemError(errno, "");
  return std::string_view(chunk_.data(), count);
}

}  // namespace muster::internal
