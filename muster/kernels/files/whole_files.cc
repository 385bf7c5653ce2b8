// Ops that read a file whole, find files, or fill a table from one. All stay under the data root.
#include <fnmatch.h>

#include <algorithm>
#include <filesystem>
#include <string>
#include <vector>

#include "muster/base/support/files/data_root.h"
#include "muster/base/support/files/file_uses.h"
#include "muster/engine/support/engine.h"
#include "muster/engine/support/kernel_access.h"
#include "muster/kernels/files/file_ops.h"
#include "muster/kernels/files/file_stream.h"
#include "muster/kernels/internal/file_origins.h"
#include "muster/kernels/state/table.h"
#include "muster/kernels/support/handles.h"
#include "muster/kernels/text/strings.h"

namespace muster::internal {
namespace {

namespace fs = std::filesystem;

absl::Status ReadFile(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const auto path, ReadScalar<std::string>(context.input(0), "filename"));
  MUSTER_ASSIGN_OR_RETURN(std::string contents, FileStream::ReadWhole(RunOf(context), path));
  RememberFile(RunOf(context), path, contents);
  return SetResult(context, Tensor::Scalar(std::move(contents)));
}

// Appends the entries of a folder that match. A link that leads out of the root is among them, so
// that using it is refused. Leaving it out would drop a part of the data in silence.
absl::Status MatchIn(const RunContext& run, const fs::path& folder, const fs::path& pattern,
                     bool only_folders, std::vector<fs::path>& found) {
  // The result depends on the names that match, and not on what those files hold.
  NoteFileUse(folder.native(), pattern.native());
  const FileUseScope not_opened(nullptr);
  constexpr size_t kMostMatches = 1 << 20;
  const std::string& root = run.engine.options().data_root;
  const absl::StatusOr<std::string> resolved = ResolveDataPath(root, folder.native());
  if (absl::IsNotFound(resolved.status())) return absl::OkStatus();
  MUSTER_RETURN_IF_ERROR(resolved.status());
  std::error_code error;
  for (fs::directory_iterator entry(*resolved, error), end; !error && entry != end;
       entry.increment(error)) {
    MUSTER_RETURN_IF_ERROR(run.cancel.status());
    const fs::path name = entry->path().filename();
    if (fnmatch(pattern.c_str(), name.c_str(), 0) != 0) continue;
    std::error_code ignored;
    if (!only_folders || entry->is_directory(ignored)) found.push_back(folder / name);
    if (found.size() > kMostMatches)
      return ResourceExhausted("more than ", kMostMatches, " files match");
  }
  return absl::OkStatus();
}

absl::Status Match(const RunContext& run, std::string_view pattern,
                   std::vector<std::string>& names) {
  const fs::path local = WithoutFileScheme(pattern);
  std::vector<fs::path> parts(local.begin(), local.end());
  if (parts.empty()) return absl::OkStatus();
  // The folders before the first wildcard are not searched, and so may lie above the root.
  const auto first = std::find_if(parts.begin(), parts.end() - 1, [](const fs::path& part) {
    return part.native().find_first_of("*?[\\") != std::string::npos;
  });
  fs::path start = first == parts.begin() ? "." : "";
  for (const fs::path& part : std::span(parts.begin(), first)) start /= part;
  std::vector<fs::path> level = {start};
  for (const fs::path& part : std::span(first, parts.end())) {
    const bool only_folders = &part != &parts.back();
    for (const fs::path& folder : std::exchange(level, {}))
      MUSTER_RETURN_IF_ERROR(MatchIn(run, folder, part, only_folders, level));
  }
  // As in TensorFlow, the names keep the pattern's file://.
  const std::string_view scheme = pattern.substr(0, pattern.size() - local.native().size());
  for (const fs::path& path : level) names.push_back(Concat(scheme, path.native()));
  return absl::OkStatus();
}

absl::Status MatchingFiles(KernelContext& context) {
  const Tensor& patterns = context.input(0);
  if (patterns.dtype() != DType::kString || patterns.rank() > 1) {
    return InvalidArgument("the pattern must be a string or a vector of them: ",
                           patterns.TypeString());
  }
  std::vector<std::string> names;
  for (const std::string& pattern : patterns.values<std::string>())
    MUSTER_RETURN_IF_ERROR(Match(RunOf(context), pattern, names));
  std::ranges::sort(names);
  return SetResult(context, StringVector(std::move(names)));
}

// Each line of a vocabulary gives a key and a value: the line, its number or one of its columns.
struct Vocabulary {
  static constexpr int64_t kWholeLine = -2;
  static constexpr int64_t kLineNumber = -1;
  static constexpr int64_t kAllLines = -1;

  absl::StatusOr<std::vector<std::string>> ReadLines(const RunContext& run,
                                                     const std::string& path) const {
    MUSTER_ASSIGN_OR_RETURN(const auto file, FileStream::Open(run, path, Compression::kNone));
    std::vector<std::string> lines;
    for (size_t bytes = 0; std::ssize(lines) != size;) {
      MUSTER_ASSIGN_OR_RETURN(std::optional<std::string> line, file->ReadTextLine(run));
      if (!line && size == kAllLines) break;
      if (!line)
        return InvalidArgument("it has ", lines.size(), " lines, but vocab_size is ", size);
      if (line->empty()) return InvalidArgument("line ", lines.size() + 1, " is empty");
      bytes += sizeof(std::string) + line->size();
      if (bytes > FileStream::kMaxRecordBytes)
        return ResourceExhausted("the vocabulary is too large");
      lines.push_back(*std::move(line));
    }
    return lines;
  }

  absl::StatusOr<std::string> Pick(std::string_view line, int64_t number, int64_t column) const {
    if (column == kLineNumber) return Concat(number + offset);
    if (column == kWholeLine) return std::string(line);
    for (int64_t skipped = 0; skipped < column; ++skipped) {
      const size_t end = line.find(delimiter);
      if (end == std::string_view::npos)
        return InvalidArgument("line ", number + 1, " has no column ", column);
      line.remove_prefix(end + 1);
    }
    return std::string(line.substr(0, line.find(delimiter)));
  }

  absl::StatusOr<Tensor> Column(std::span<const std::string> lines, int64_t column,
                                DType dtype) const {
    MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(dtype, {std::ssize(lines)}));
    if (column == kLineNumber && dtype != DType::kInt64)
      return InvalidArgument("line numbers are int64, not ", dtype);
    for (int64_t i = 0; i < out.size(); ++i) {
      MUSTER_ASSIGN_OR_RETURN(std::string text, Pick(lines[i], i, column));
      if (dtype == DType::kString) {
        out.mutable_data<std::string>()[i] = std::move(text);
      } else {
        MUSTER_RETURN_IF_ERROR(Annotate(ParseNumber(text, out, i), "line ", i + 1));
      }
    }
    return out;
  }

  absl::Status Fill(const RunContext& run, const std::string& path, LookupTable& table) const {
    MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> lines, ReadLines(run, path));
    MUSTER_ASSIGN_OR_RETURN(const Tensor keys, Column(lines, key_column, table.type().key));
    MUSTER_ASSIGN_OR_RETURN(const Tensor values, Column(lines, value_column, table.type().value));
    return table.Import(keys, values);
  }

  absl::Status operator()(KernelContext& context) const {
    MUSTER_ASSIGN_OR_RETURN(LookupTable* const table,
                            ObjectOf<LookupTable>(context.input(0), "table"));
    MUSTER_ASSIGN_OR_RETURN(const auto path, ReadScalar<std::string>(context.input(1), "filename"));
    return Annotate(Fill(RunOf(context), path, *table), "file ", Quote(path));
  }

  int64_t key_column;
  int64_t value_column;
  int64_t size;
  int offset;
  char delimiter;
};

absl::StatusOr<Kernel> MakeVocabulary(NodeInfo& node) {
  const auto delimiter = node.Get<std::string>("delimiter", "\t");
  if (delimiter.size() != 1)
    return InvalidArgument("the delimiter must be one byte, but is ", Quote(delimiter));
  const Vocabulary vocabulary = {node.Get<int64_t>("key_index"), node.Get<int64_t>("value_index"),
                                 node.Get("vocab_size", Vocabulary::kAllLines),
                                 node.Get("offset", 0), delimiter[0]};
  if (std::min(vocabulary.key_column, vocabulary.value_column) < Vocabulary::kWholeLine) {
    return InvalidArgument("key_index and value_index must be -2 or more");
  }
  return vocabulary;
}

}  // namespace

void AddWholeFileOps(OpTable& ops) {
  ops.Add("ReadFile", "filename -> contents", ReadFile,
          {.effect = OpEffect::kStateful, .duration = OpDuration::kUnbounded, .external = true});
  ops.Add("MatchingFiles", "pattern -> filenames", MatchingFiles,
          {.effect = OpEffect::kStateful, .duration = OpDuration::kUnbounded, .external = true});
  ops.Add("InitializeTableFromTextFileV2", "table_handle, filename ->", MakeVocabulary,
          {.effect = OpEffect::kStateful,
           .duration = OpDuration::kUnbounded,
           .initializes = true,
           .external = true});
}

}  // namespace muster::internal
