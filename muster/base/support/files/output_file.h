// The one way in which Muster writes a file: whole, or not at all.
#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <initializer_list>
#include <memory>
#include <string_view>

#include "absl/status/statusor.h"

namespace muster::internal {

// "cannot ACTION 'PATH': CAUSE", under the code that suits the errno.
absl::Status FileFailure(std::string_view action, const std::filesystem::path& path, int error);

// The absolute path, free of links, at which writing to `path` puts a file. It need not exist.
std::filesystem::path WriteTarget(const std::filesystem::path& path);

// kCached survives the end of the process, and kOnDisk also a loss of power.
enum class Durability : uint8_t { kCached, kOnDisk };

// Collects its bytes in a temporary file beside the target, which Commit renames. So the target is
// always either the old file or the whole new one. It keeps the old file's permissions, and a link
// to it stays a link. A device or a pipe cannot be replaced, and is written directly.
class OutputFile {
 public:
  // The temporary file gets a new name, unless `temporary_name` gives one. A caller that has the
  // folder to itself should give one, so that crashes leave no more than one such file.
  static absl::StatusOr<OutputFile> Create(const std::filesystem::path& path,
                                           std::string_view temporary_name = "");

  OutputFile(OutputFile&&) noexcept = default;
  OutputFile& operator=(OutputFile&&) = delete;
  // Without a Commit, it removes the temporary file.
  ~OutputFile();

  // Commit reports a failure of any write to these.
  std::FILE* stream() const { return stream_.get(); }
  void Write(std::string_view bytes);

  absl::Status Commit(Durability durability) &&;

 private:
  struct Closer {
    void operator()(std::FILE* file) const { std::fclose(file); }
  };

  OutputFile() = default;

  std::filesystem::path path_;  // As the user named it.
  std::filesystem::path target_;
  std::filesystem::path temporary_;  // Empty if the target is written directly.
  std::unique_ptr<std::FILE, Closer> stream_;
};

absl::Status WriteWholeFile(const std::filesystem::path& path,
                            std::initializer_list<std::string_view> parts, Durability durability);

}  // namespace muster::internal
