// Reading files and folders, with errors that name the path and the cause.
#pragma once

#include <dirent.h>

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/base/support/files/output_file.h"  // IWYU pragma: export

namespace muster::internal {

// Fails unless it is a regular file.
absl::StatusOr<std::string> ReadWholeFile(const std::filesystem::path& path);

// Up to `size` bytes, from which to tell the file's format. Empty if it cannot be read.
std::string ReadStartOfFile(const std::filesystem::path& path, size_t size);

// Whether `path` is the folder or lies in it. Both must be absolute and free of links.
bool IsUnder(const std::filesystem::path& folder, const std::filesystem::path& path);

// With its parents. One that exists is left alone.
absl::Status MakeFolder(const std::filesystem::path& path);

// Sorted.
absl::StatusOr<std::vector<std::filesystem::path>> ListFolder(const std::filesystem::path& path);

// Keeps other runs from locking the folder for as long as the result lives. If one has it already,
// it fails with FAILED_PRECONDITION, and the message is `if_held` and then the path.
using FolderLock = std::unique_ptr<DIR, int (*)(DIR*)>;
absl::StatusOr<FolderLock> LockFolder(const std::filesystem::path& path, std::string_view if_held);

}  // namespace muster::internal
