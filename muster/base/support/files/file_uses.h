// Recording which files the graphs on a thread use, so that a pool can compare them between its
// workers.
#pragma once

#include <compare>
#include <set>
#include <string>
#include <string_view>

namespace muster::internal {

// A file that was opened, or a folder that was searched. The path is as the graph gave it.
struct FileUse {
  std::string path;
  std::string pattern;  // Of the names that were searched for. Empty if the path was opened.

  friend auto operator<=>(const FileUse&, const FileUse&) = default;
};

// While one lives, NoteFileUse on its thread adds to `uses`. Null pauses an outer recording.
class FileUseScope {
 public:
  explicit FileUseScope(std::set<FileUse>* uses);
  FileUseScope(const FileUseScope&) = delete;
  FileUseScope& operator=(const FileUseScope&) = delete;
  ~FileUseScope();

 private:
  std::set<FileUse>* outer_;
};

// Call it before the use, which counts even if the file turns out to be missing.
void NoteFileUse(std::string_view path, std::string_view pattern = {});

}  // namespace muster::internal
