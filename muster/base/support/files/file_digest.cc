#include "muster/base/support/files/file_digest.h"

#include <sys/stat.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>

#include "absl/time/clock.h"
#include "muster/base/status.h"
#include "muster/base/support/files/output_file.h"
#include "muster/base/support/lru_cache.h"

namespace muster::internal {
namespace {

constexpr size_t kRememberedFiles = size_t{1} << 18;
constexpr size_t kChunkBytes = size_t{256} << 10;

// Some file systems keep times only to two seconds. A file that is younger than that could be
// written again without any change to its times, so its digest is not remembered.
constexpr absl::Duration kCoarsestFileTime = absl::Seconds(2);

using FileState = std::array<int64_t, 7>;

FileState StateOf(const struct stat& file) {
  return {static_cast<int64_t>(file.st_dev),
          static_cast<int64_t>(file.st_ino),
          file.st_size,
          file.st_mtim.tv_sec,
          file.st_mtim.tv_nsec,
          file.st_ctim.tv_sec,
          file.st_ctim.tv_nsec};
}

absl::StatusOr<Digest> ReadAndDigest(const std::string& path, const CancelToken& cancel) {
  const auto close = [](std::FILE* file) { std::fclose(file); };
  const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.c_str(), "rbe"));
  if (!file) return FileFailure("read", path, errno);
  const auto chunk = std::make_unique_for_overwrite<std::array<char, kChunkBytes>>();
  Digester digester;
  for (size_t count = kChunkBytes; count == kChunkBytes;) {
    MUSTER_RETURN_IF_ERROR(cancel.status());
    count = std::fread(chunk->data(), 1, kChunkBytes, file.get());
    if (std::ferror(file.get()) != 0) return FileFailure("read", path, errno);
    digester.AddText({chunk->data(), count});
  }
  return digester.Finish();
}

}  // namespace

absl::StatusOr<Digest> DigestOfFile(const std::string& path, const CancelToken& cancel) {
  static auto* const remembered = new LruCache<FileState, Digest>(kRememberedFiles);
  struct stat file{};
  if (stat(path.c_str(), &file) != 0) return FileFailure("read", path, errno);
  if (!S_ISREG(file.st_mode)) return InvalidArgument(Quote(path), " is not a file");
  if (const std::optional<Digest> known = remembered->Find(StateOf(file))) return *known;

  const bool settled = absl::Now() - absl::TimeFromTimespec(file.st_ctim) > kCoarsestFileTime;
  MUSTER_ASSIGN_OR_RETURN(const Digest digest, ReadAndDigest(path, cancel));
  if (settled) remembered->Insert(StateOf(file), digest);
  return digest;
}

}  // namespace muster::internal
