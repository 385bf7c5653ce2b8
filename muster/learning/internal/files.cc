#include "muster/learning/internal/files.h"

#include <fcntl.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <memory>
#include <system_error>
#include <utility>

#include "muster/base/status.h"

namespace muster::internal {

absl::StatusOr<OwnedDescriptor> OwnedDescriptor::Open(const std::filesystem::path& path,
                                                      int flags) {
  const int descriptor = open(path.c_str(), flags | O_CLOEXEC, 0666);
  if (descriptor < 0) return FileFailure("open", path, errno);
  return OwnedDescriptor(descriptor);
}

OwnedDescriptor::OwnedDescriptor(OwnedDescriptor&& other) noexcept
    : descriptor_(std::exchange(other.descriptor_, -1)) {}

OwnedDescriptor::~OwnedDescriptor() {
  if (descriptor_ >= 0) close(descriptor_);
}

absl::StatusOr<std::string> ReadWholeFile(const std::filesystem::path& path) {
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(path, error);
  if (error) return FileFailure("read", path, error.value());
  MUSTER_ASSIGN_OR_RETURN(const OwnedDescriptor file, OwnedDescriptor::Open(path, O_RDONLY));
  std::string bytes(size, '\0');
  size_t filled = 0;
  while (filled < size) {
    const ssize_t count = read(file.get(), bytes.data() + filled, size - filled);
    if (count < 0 && errno != EINTR) return FileFailure("read", path, errno);
    if (count == 0) break;
    filled += std::max<ssize_t>(count, 0);
  }
  bytes.resize(filled);
  return bytes;
}

absl::StatusOr<std::string> ReadAndUnzip(const std::filesystem::path& path, size_t limit) {
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rbe"), gzclose);
  if (file == nullptr) return FileFailure("read", path, errno);
  std::string bytes;
  std::string block(1 << 16, '\0');
  while (const size_t count = gzfread(block.data(), 1, block.size(), file.get())) {
    if (bytes.size() + count > limit) {
      return ResourceExhausted(Quote(path.string()), " holds more than ", limit, " bytes");
    }
    bytes.append(block, 0, count);
  }
  int code = Z_OK;
  gzerror(file.get(), &code);
  if (code == Z_OK) return bytes;
  if (code == Z_ERRNO) return FileFailure("read", path, errno);
  return Error(absl::StatusCode::kDataLoss, Quote(path.string()),
               " is damaged: its gzip stream is invalid, or ends early");
}

absl::Status MakeFolder(const std::filesystem::path& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  return error ? FileFailure("make the folder", path, error.value()) : absl::OkStatus();
}

absl::StatusOr<std::vector<std::filesystem::path>> ListFolder(const std::filesystem::path& path) {
  std::vector<std::filesystem::path> entries;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(path, error);
       !error && entry != std::filesystem::directory_iterator(); entry.increment(error)) {
    entries.push_back(entry->path());
  }
  if (error) return FileFailure("read the folder", path, error.value());
  std::ranges::sort(entries);
  return entries;
}

}  // namespace muster::internal
