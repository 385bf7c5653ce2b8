#include "muster/base/support/files/file_system.h"

#include <sys/file.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <fstream>
#include <memory>
#include <system_error>

#include "muster/base/status.h"

namespace muster::internal {

absl::StatusOr<std::string> ReadWholeFile(const std::filesystem::path& path) {
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(path, error);
  if (error) return FileFailure("read", path, error.value());
  const auto close = [](std::FILE* file) { std::fclose(file); };
  const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.c_str(), "rbe"));
  if (!file) return FileFailure("open", path, errno);
  std::string bytes(size, '\0');
  bytes.resize(std::fread(bytes.data(), 1, size, file.get()));
  if (std::ferror(file.get()) != 0) return FileFailure("read", path, errno);
  return bytes;
}

std::string ReadStartOfFile(const std::filesystem::path& path, size_t size) {
  std::ifstream file(path, std::ios::binary);
  std::string start(size, '\0');
  start.resize(file.read(start.data(), std::ssize(start)).gcount());
  return start;
}

bool IsUnder(const std::filesystem::path& folder, const std::filesystem::path& path) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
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

absl::StatusOr<FolderLock> LockFolder(const std::filesystem::path& path, std::string_view if_held) {
  FolderLock folder(opendir(path.c_str()), closedir);
  if (!folder) return FileFailure("open", path, errno);
  // A file system without locks gives another error, and is used unguarded.
  if (flock(dirfd(folder.get()), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    return FailedPrecondition(if_held, " ", Quote(path.string()));
  }
  return folder;
}

}  // namespace muster::internal
