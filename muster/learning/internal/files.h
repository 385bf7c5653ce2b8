// Whole files, with errors that name the path and the cause.
#pragma once

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace muster::internal {

// "cannot ACTION 'PATH': CAUSE", under the code that suits the errno.
absl::Status FileFailure(std::string_view action, const std::filesystem::path& path, int error);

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

// Whether a file could be written there, so that a long run need not fail at its end. Fails too if
// it is the same file as `input`.
absl::Status CheckOutputPath(const std::filesystem::path& path, const std::filesystem::path& input);

enum class Durability : uint8_t { kCached, kOnDisk };
absl::Status WriteWholeFile(const std::filesystem::path& path,
                            std::initializer_list<std::string_view> parts, Durability durability);

// With its parents. One that exists is left alone.
absl::Status MakeFolder(const std::filesystem::path& path);

// Sorted.
absl::StatusOr<std::vector<std::filesystem::path>> ListFolder(const std::filesystem::path& path);

}  // namespace muster::internal
