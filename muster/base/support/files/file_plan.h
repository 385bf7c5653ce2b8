// Checking, before the work starts, that it can write its outputs and would destroy nothing.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace muster::internal {

struct FileFormat {
  std::string_view extension;  // In lower case, with its dot.
  // Text that is among the first 64 bytes of each file that Muster writes in this format.
  std::string_view signature;
};

// Fails with INVALID_ARGUMENT if the name ends in the extension of a well-known format other than
// `extension`. No extension, or an unknown one such as that of "rate-0.1", is accepted.
absl::Status CheckExtension(const std::filesystem::path& path, std::string_view extension);

// The files that one command reads and writes. `flag` names each in errors, and an empty path is
// left out.
class FilePlan {
 public:
  // A file, or a folder under which any file may be read.
  void AddInput(std::string flag, std::filesystem::path path);

  void AddOutput(std::string flag, std::filesystem::path path, FileFormat format);

  // A folder, which need not exist yet, in which the files whose names `writes` accepts are written
  // and deleted.
  void AddOutputFolder(std::string flag, std::filesystem::path path,
                       bool (*writes)(std::string_view name));

  // Fails if an output cannot be written, has another format's extension, or is the same file as an
  // input, another output, or this process's standard output or error, by whatever links and paths.
  // Under an input folder, an output may replace only an earlier output of its own format.
  absl::Status Check() const;

 private:
  struct File {
    std::string flag;
    std::filesystem::path path;
  };
  struct Output : File {
    FileFormat format;
  };
  struct OutputFolder : File {
    bool (*writes)(std::string_view name);
  };

  absl::Status CheckOutput(const Output& output) const;
  absl::Status CheckFolder(const OutputFolder& folder) const;

  std::vector<File> inputs_;
  std::vector<Output> outputs_;
  std::vector<OutputFolder> folders_;
};

}  // namespace muster::internal
