// Whole files, with errors that name the path and the cause.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/base/support/files/output_file.h"  // IWYU pragma: export

namespace muster::internal {

// Closes a file descriptor at the end of its scope.
class OwnedDescriptor {
 public:
  static absl::StatusOr<OwnedDescriptor> Open(const std::filesystem::path& path, int flags);

  OwnedDescriptor(OwnedDescriptor&& other) noexcept;
  OwnedDescriptor& operator=(OwnedDescriptor&&) = delete;
  ~OwnedDescriptor();

  int get() const { return descriptor_; }

 private:
  explicit OwnedDescriptor(int descriptor) : descriptor_(descriptor) {}
  int descriptor_;
};

absl::StatusOr<std::string> ReadWholeFile(const std::filesystem::path& path);

// The same for a file that may be gzipped, or be a pipe. It may hold up to `limit` bytes.
absl::StatusOr<std::string> ReadAndUnzip(const std::filesystem::path& path, size_t limit);

// With its parents. One that exists is left alone.
absl::Status MakeFolder(const std::filesystem::path& path);

// Sorted.
absl::StatusOr<std::vector<std::filesystem::path>> ListFolder(const std::filesystem::path& path);

}  // namespace muster::internal
