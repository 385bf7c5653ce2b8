#include "muster/base/support/files/output_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <random>
#include <system_error>

#include "muster/base/status.h"

namespace muster::internal {
namespace {

namespace fs = std::filesystem;

// The process's id would not do: containers that share a volume often have the same one.
std::string NewTemporaryName() {
  std::random_device entropy;
  return Concat(".muster-", std::uniform_int_distribution<uint64_t>()(entropy), ".tmp");
}

// Makes a rename last. Gives 0, or the errno.
int SyncFolder(const fs::path& folder) {
  // A folder that may be written but not read cannot be opened, and so cannot be synced.
  const int descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return 0;
  const int error = fsync(descriptor) == 0 ? 0 : errno;
  close(descriptor);
  // Some file systems, such as SMB shares, have no sync for folders, and say so in these ways.
  return error == EINVAL || error == ENOTSUP || error == ENOSYS ? 0 : error;
}

}  // namespace

absl::Status FileFailure(std::string_view action, const fs::path& path, int error) {
  return Error(absl::ErrnoToStatusCode(error), "cannot ", action, " ", Quote(path.string()), ": ",
               std::generic_category().message(error));
}

fs::path WriteTarget(const fs::path& path) {
  constexpr int kMostLinks = 40;  // As in Linux.
  std::error_code error;
  fs::path target = fs::absolute(path, error);
  // weakly_canonical alone would stop at a link to a file that does not exist yet.
  for (int links = 0; links < kMostLinks && fs::is_symlink(target, error); ++links) {
    target = target.parent_path() / fs::read_symlink(target, error);
  }
  const fs::path resolved = fs::weakly_canonical(target, error);
  return error ? target : resolved;
}

absl::StatusOr<OutputFile> OutputFile::Create(const fs::path& path,
                                              std::string_view temporary_name) {
  struct stat old{};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (!exists && (errno != ENOENT || path.empty())) return FileFailure("write", path, errno);

  OutputFile file;
  file.path_ = path;
  if (exists && !S_ISREG(old.st_mode)) {
    file.stream_.reset(std::fopen(path.c_str(), "wbe"));
    if (!file.stream_) return FileFailure("write", path, errno);
    return file;
  }
  file.target_ = WriteTarget(path);
  file.temporary_ = file.target_.parent_path() /
                    (temporary_name.empty() ? NewTemporaryName() : std::string(temporary_name));
  file.stream_.reset(std::fopen(file.temporary_.c_str(), "wbe"));
  if (!file.stream_) return FileFailure("write", path, errno);
  // This fails only on a file system that has no permissions to keep.
  if (exists) fchmod(fileno(file.stream()), old.st_mode & ACCESSPERMS);
  return file;
}

OutputFile::~OutputFile() {
  if (stream_ && !temporary_.empty()) unlink(temporary_.c_str());
}

void OutputFile::Write(std::string_view bytes) {
  if (!bytes.empty()) std::fwrite(bytes.data(), 1, bytes.size(), stream_.get());
}

absl::Status OutputFile::Commit(Durability durability) && {
  const bool replaces = !temporary_.empty();
  const bool syncs = replaces && durability == Durability::kOnDisk;
  if (std::fflush(stream()) != 0 || std::ferror(stream()) != 0 ||
      (syncs && fsync(fileno(stream())) != 0)) {
    return FileFailure("write", path_, errno == 0 ? EIO : errno);
  }
  // A network file system may report a full disk only when the file is closed.
  if (std::fclose(stream_.release()) != 0 ||
      (replaces && std::rename(temporary_.c_str(), target_.c_str()) != 0)) {
    const int error = errno;
    if (replaces) unlink(temporary_.c_str());
    return FileFailure("write", path_, error);
  }
  const int error = syncs ? SyncFolder(target_.parent_path()) : 0;
  return error == 0 ? absl::OkStatus() : FileFailure("write", path_, error);
}

absl::Status WriteWholeFile(const fs::path& path, std::initializer_list<std::string_view> parts,
                            Durability durability) {
  MUSTER_ASSIGN_OR_RETURN(OutputFile file, OutputFile::Create(path));
  for (const std::string_view part : parts) file.Write(part);
  return std::move(file).Commit(durability);
}

}  // namespace muster::internal
