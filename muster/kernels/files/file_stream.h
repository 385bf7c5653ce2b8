#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "muster/engine/support/run_context.h"

namespace muster::internal {

enum class Compression : uint8_t { kNone, kGzip, kZlib };

// "", "GZIP" or "ZLIB".
absl::StatusOr<Compression> ParseCompression(std::string_view name);

// The inputs `filenames`, `compression_type` and `buffer_size` of a dataset.
struct FileList {
  static absl::StatusOr<FileList> Read(const Tensor& paths, const Tensor& compression,
                                       const Tensor& buffer_size);
  Tensor paths;
  Compression compression;
};

// A DATA_LOSS error.
absl::Status DamagedFile(std::string_view path, std::string_view reason);

// Reads a file under the data root from start to end, inflating it on the way. A file that is cut
// short or corrupt gives DATA_LOSS. Reads stop when the run is cancelled.
class FileStream {
 public:
  // The longest line or record.
  static constexpr size_t kMaxRecordBytes = size_t{1} << 30;

  // Fails as ResolveDataPath does.
  static absl::StatusOr<std::unique_ptr<FileStream>> Open(const RunContext& run,
                                                          std::string_view path,
                                                          Compression compression);

  // All of a file of at most kMaxRecordBytes. Its errors name the file.
  static absl::StatusOr<std::string> ReadWhole(const RunContext& run, std::string_view path);

  FileStream(const FileStream&) = delete;
  FileStream& operator=(const FileStream&) = delete;
  ~FileStream();

  // Appends `count` bytes to `out`; fewer only at the end of the file.
  absl::Status Read(const RunContext& run, size_t count, std::string& out);

  // Appends the bytes up to and including the next newline, or else up to the end of the file.
  absl::Status ReadLine(const RunContext& run, std::string& out);

  // The next line without its end, or nothing at the end of the file. Like TensorFlow, it drops
  // carriage returns wherever they are.
  absl::StatusOr<std::optional<std::string>> ReadTextLine(const RunContext& run);

  // These two see the bytes as they are stored, and do not move the stream. The size is that at
  // the time of opening.
  uint64_t size() const { return size_; }
  absl::Status ReadAt(const RunContext& run, uint64_t offset, std::span<std::byte> out) const;

 private:
  class Inflater;
  explicit FileStream(int descriptor);

  // Makes `unread_` hold something, unless the file has ended.
  absl::Status Refill(const RunContext& run);
  absl::StatusOr<std::string_view> ReadChunk();

  int descriptor_;
  uint64_t size_ = 0;
  std::string chunk_;
  std::unique_ptr<Inflater> inflater_;  // Null for a plain file.
  std::string_view unread_;
};

}  // namespace muster::internal
