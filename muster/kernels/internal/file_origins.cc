#include "muster/kernels/internal/file_origins.h"

#include <algorithm>
#include <deque>
#include <memory>
#include <string>
#include <utility>

#include "muster/base/digest.h"
#include "muster/engine/support/kernel_access.h"
#include "muster/engine/support/run_context.h"

namespace muster::internal {
namespace {

constexpr std::string_view kResourceName = "recent files";

struct RecentFiles final : Object {
  // More than a shuffle's buffer is likely to hold between reading and decoding.
  static constexpr size_t kMost = 16384;

  struct File {
    Digest digest;
    std::string path;
  };
  std::deque<File> files;  // The newest first.
};

absl::Status AnnotateWithFile(const absl::Status& error, const KernelContext& context) {
  const Tensor& contents = context.input(0);
  const auto recent = RunOf(context).own_resources.Find<RecentFiles>(kResourceName);
  if (recent == nullptr || contents.dtype() != DType::kString || contents.rank() != 0) return error;
  const Digest digest = Digest::Of(contents.scalar<std::string>(), HashFunction::kXxh3);
  const auto file = std::ranges::find(recent->files, digest, &RecentFiles::File::digest);
  return file == recent->files.end() ? error : Annotate(error, "file ", Quote(file->path));
}

}  // namespace

void RememberFile(RunContext& run, std::string_view path, std::string_view contents) {
  const auto recent = run.own_resources.FindOrCreate<RecentFiles>(
      kResourceName, [] { return std::make_shared<RecentFiles>(); });
  if (!recent.ok()) return;
  std::deque<RecentFiles::File>& files = (*recent)->files;
  files.push_front({Digest::Of(contents, HashFunction::kXxh3), std::string(path)});
  if (files.size() > RecentFiles::kMost) files.pop_back();
}

Kernel NamingTheFile(Kernel decoder) {
  return [decoder = std::move(decoder)](KernelContext& context) {
    const absl::Status status = decoder(context);
    return status.ok() ? status : AnnotateWithFile(status, context);
  };
}

}  // namespace muster::internal
