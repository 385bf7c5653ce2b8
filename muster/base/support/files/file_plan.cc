#include "muster/base/support/files/file_plan.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <deque>
#include <system_error>
#include <utility>

#include "absl/strings/ascii.h"
#include "muster/base/status.h"
#include "muster/base/support/files/file_system.h"

namespace muster::internal {
namespace {

namespace fs = std::filesystem;

// Muster's own formats, and those that someone may expect of a model, a picture or a table.
constexpr auto kKnownExtensions = std::to_array<std::string_view>(
    {".7z",      ".arrow",       ".bmp",   ".bz2",     ".cc",     ".checkpoint", ".ckpt",
     ".cpp",     ".crt",         ".csv",   ".db",      ".doc",    ".docx",       ".eps",
     ".feather", ".gguf",        ".gif",   ".gz",      ".h",      ".h5",         ".hdf5",
     ".htm",     ".html",        ".idx",   ".ipynb",   ".joblib", ".jpeg",       ".jpg",
     ".json",    ".jsonl",       ".keras", ".key",     ".mat",    ".md",         ".muster",
     ".npy",     ".npz",         ".onnx",  ".parquet", ".pb",     ".pbtxt",      ".pdf",
     ".pem",     ".pickle",      ".pkl",   ".png",     ".ps",     ".pt",         ".pth",
     ".py",      ".safetensors", ".sh",    ".sqlite",  ".svg",    ".svgz",       ".tar",
     ".tflite",  ".tfrecord",    ".tgz",   ".tif",     ".tiff",   ".toml",       ".tsv",
     ".txt",     ".webp",        ".xls",   ".xlsx",    ".xml",    ".xz",         ".yaml",
     ".yml",     ".zip",         ".zst"});

// Devices and pipes never count: writing to one replaces nothing.
bool IsSameFile(const fs::path& a, const fs::path& b) {
  std::error_code ignored;
  if (!fs::exists(a, ignored)) return WriteTarget(a) == WriteTarget(b);
  return fs::is_regular_file(a, ignored) && fs::equivalent(a, b, ignored);
}

bool IsOpenAs(const fs::path& path, int descriptor) {
  struct stat named{};
  struct stat opened{};
  return stat(path.c_str(), &named) == 0 && fstat(descriptor, &opened) == 0 &&
         S_ISREG(named.st_mode) && named.st_dev == opened.st_dev && named.st_ino == opened.st_ino;
}

// Whether the path has a file with content, which is not an earlier output in this format.
bool HoldsOtherData(const fs::path& path, const FileFormat& format) {
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored) || fs::file_size(path, ignored) == 0) return false;
  return ReadStartOfFile(path, 64).find(format.signature) == std::string::npos;
}

// Whether a reader of the folder can reach the file. The search for links to it goes breadth first,
// and is bounded because links may form a cycle or lead to the whole disk.
bool Reaches(const fs::path& folder, const fs::path& file) {
  constexpr int kMostEntries = 100'000;
  const fs::path target = WriteTarget(file);
  int entries = 0;
  for (std::deque<fs::path> waiting = {folder}; !waiting.empty(); waiting.pop_front()) {
    std::error_code error;
    const fs::path current = fs::canonical(waiting.front(), error);
    if (error) continue;
    if (IsUnder(current, target)) return true;
    for (fs::directory_iterator entry(current, error); !error && entry != fs::directory_iterator();
         entry.increment(error)) {
      std::error_code ignored;
      if (++entries > kMostEntries) return false;
      if (fs::equivalent(*entry, file, ignored)) return true;
      if (entry->is_directory(ignored)) waiting.push_back(*entry);
    }
  }
  return false;
}

absl::Status CheckWritable(const fs::path& path) {
  std::error_code ignored;
  const fs::file_status status = fs::status(path, ignored);
  if (fs::is_directory(status) || !path.has_filename()) return FileFailure("write", path, EISDIR);
  if (fs::exists(status)) {
    if (access(path.c_str(), W_OK) != 0) return FileFailure("write", path, errno);
    // Opening a pipe would wait for its reader, and closing it would end the reader's input.
    if (!fs::is_regular_file(status)) return absl::OkStatus();
  }
  return OutputFile::Create(path).status();
}

}  // namespace

absl::Status CheckExtension(const fs::path& path, std::string_view extension) {
  const std::string given = absl::AsciiStrToLower(path.extension().string());
  if (given == extension || std::ranges::find(kKnownExtensions, given) == kKnownExtensions.end()) {
    return absl::OkStatus();
  }
  return InvalidArgument("cannot write ", Quote(path.string()), ": the format is ", extension,
                         ", and not ", given);
}

void FilePlan::AddInput(std::string flag, fs::path path) {
  if (!path.empty()) inputs_.push_back({std::move(flag), std::move(path)});
}

void FilePlan::AddOutput(std::string flag, fs::path path, FileFormat format) {
  if (!path.empty()) outputs_.push_back({{std::move(flag), std::move(path)}, format});
}

void FilePlan::AddOutputFolder(std::string flag, fs::path path,
                               bool (*writes)(std::string_view name)) {
  if (!path.empty()) folders_.push_back({{std::move(flag), std::move(path)}, writes});
}

absl::Status FilePlan::Check() const {
  for (const OutputFolder& folder : folders_) MUSTER_RETURN_IF_ERROR(CheckFolder(folder));
  for (const Output& output : outputs_) MUSTER_RETURN_IF_ERROR(CheckOutput(output));
  // These come last, so that a danger to data is named before a mere mistake in a name.
  for (const Output& output : outputs_) {
    MUSTER_RETURN_IF_ERROR(
        Annotate(CheckExtension(output.path, output.format.extension), output.flag));
    MUSTER_RETURN_IF_ERROR(Annotate(CheckWritable(output.path), output.flag));
  }
  return absl::OkStatus();
}

absl::Status FilePlan::CheckOutput(const Output& output) const {
  const std::string name = Quote(output.path.string());
  for (const File& input : inputs_) {
    std::error_code ignored;
    const bool overwrites =
        fs::is_directory(input.path, ignored)
            ? HoldsOtherData(output.path, output.format) && Reaches(input.path, output.path)
            : IsSameFile(output.path, input.path);
    if (overwrites) {
      return InvalidArgument(output.flag, " ", name, " would overwrite the data that ", input.flag,
                             " names");
    }
  }
  for (const Output& other : outputs_) {
    if (&other != &output && IsSameFile(output.path, other.path)) {
      return InvalidArgument(other.flag, " and ", output.flag, " name the same file, ", name);
    }
  }
  if (IsOpenAs(output.path, STDOUT_FILENO) || IsOpenAs(output.path, STDERR_FILENO)) {
    return InvalidArgument(output.flag, " names ", name,
                           ", to which standard output or standard error is redirected");
  }
  return absl::OkStatus();
}

absl::Status FilePlan::CheckFolder(const OutputFolder& folder) const {
  // Whether or not the user ended the path with a slash, this has none.
  const fs::path root = (WriteTarget(folder.path) / "").parent_path();
  const auto is_written = [&](const File& file) {
    const fs::path target = WriteTarget(file.path);
    return target.parent_path() == root && folder.writes(target.filename().string());
  };
  for (const File& input : inputs_) {
    if (is_written(input)) {
      return InvalidArgument(folder.flag, " would overwrite the data that ", input.flag, " names, ",
                             Quote(input.path.string()));
    }
  }
  for (const Output& output : outputs_) {
    if (is_written(output) || IsUnder(WriteTarget(output.path), root)) {
      return InvalidArgument(folder.flag, " and ", output.flag, " would both write ",
                             Quote(output.path.string()));
    }
  }
  return absl::OkStatus();
}

}  // namespace muster::internal
