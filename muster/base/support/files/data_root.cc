#include "muster/base/support/files/data_root.h"

#include <filesystem>
#include <system_error>

#include "muster/base/status.h"
#include "muster/base/support/files/file_system.h"
#include "muster/base/support/files/file_uses.h"

namespace muster::internal {
namespace {

namespace fs = std::filesystem;

absl::Status Denied(std::string_view path, std::string_view reason) {
  return Error(absl::StatusCode::kPermissionDenied, "cannot read ", Quote(path), ": ", reason);
}

}  // namespace

std::string_view WithoutFileScheme(std::string_view name) {
  constexpr std::string_view kScheme = "file://";
  if (!name.starts_with(kScheme)) return name;
  const size_t slash = name.find('/', kScheme.size());
  return slash == std::string_view::npos ? name : name.substr(slash);
}

absl::StatusOr<std::string> ResolveDataPath(std::string_view root, std::string_view path) {
  NoteFileUse(path);  // A pool compares the file between its workers.
  if (root.empty()) return Denied(path, "files are read only under --data-root, which is not set");
  if (path.find('\0') != std::string_view::npos) {
    return InvalidArgument("the path ", Quote(path), " holds a null character");
  }
  std::error_code error;
  const fs::path base = fs::canonical(root, error);
  if (error) return NotFound("cannot open --data-root ", Quote(root), ": ", error.message());

  // The root "/" confines nothing, so there a relative path means what it does to any program.
  const fs::path local = WithoutFileScheme(path);
  const fs::path whole = base == base.root_path() ? local : base / local;
  const fs::path resolved = fs::canonical(whole, error);
  // A path outside gets one answer whether it exists or not.
  std::error_code ignored;
  if (!IsUnder(base, error ? fs::weakly_canonical(base / whole, ignored) : resolved)) {
    return Denied(path, "it lies outside --data-root");
  }
  if (error == std::errc::permission_denied) return Denied(path, error.message());
  if (error) return NotFound("cannot read ", Quote(path), ": ", error.message());

  const fs::file_status status = fs::status(resolved, ignored);
  if (!fs::is_regular_file(status) && !fs::is_directory(status)) {
    return Denied(path, "it is neither a file nor a folder");
  }
  return resolved.string();
}

}  // namespace muster::internal
