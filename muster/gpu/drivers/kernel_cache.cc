#include "muster/gpu/drivers/kernel_cache.h"

#include <algorithm>
#include <cstdlib>
#include <tuple>
#include <vector>

#include "muster/base/support/files/file_system.h"
#include "muster/base/text.h"

namespace muster::gpu {
namespace {

namespace fs = std::filesystem;

std::string HeaderFor(const Digest& key, std::string_view kernel) {
  const Digest digest = Digester(HashFunction::kXxh3).AddDigest(key).AddText(kernel).Finish();
  return Concat("muster kernel 1 ", digest, "\n");
}

}  // namespace

fs::path KernelCache::DefaultFolder() {
  const auto from_environment = [](const char* name) {
    const char* const value = std::getenv(name);
    return fs::path(value != nullptr && *value == '/' ? value : "");
  };
  if (const fs::path cache = from_environment("XDG_CACHE_HOME"); !cache.empty()) {
    return cache / "muster/kernels";
  }
  const fs::path home = from_environment("HOME");
  return home.empty() ? home : home / ".cache/muster/kernels";
}

std::optional<std::string> KernelCache::Find(const Digest& key) const {
  if (folder_.empty()) return std::nullopt;
  const fs::path path = folder_ / key.ToString();
  const absl::StatusOr<std::string> content = internal::ReadWholeFile(path);
  if (!content.ok()) return std::nullopt;
  std::string kernel = content->substr(content->find('\n') + 1);
  if (!content->starts_with(HeaderFor(key, kernel))) return std::nullopt;
  std::error_code ignored;
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
  return kernel;
}

void KernelCache::Store(const Digest& key, std::string_view kernel) {
  if (folder_.empty() || !internal::MakeFolder(folder_).ok()) return;
  const std::string header = HeaderFor(key, kernel);
  internal::WriteWholeFile(folder_ / key.ToString(), {header, kernel},
                           internal::Durability::kCached)
      .IgnoreError();
  if ((stored_since_trim_ += header.size() + kernel.size()) > most_bytes_ / 16) {
    stored_since_trim_ = 0;
    Trim();
  }
}

// Temporary files that a crash left behind grow old, and go like any other.
void KernelCache::Trim() const {
  const absl::StatusOr<std::vector<fs::path>> paths = internal::ListFolder(folder_);
  if (!paths.ok()) return;
  std::vector<std::tuple<fs::file_time_type, size_t, fs::path>> files;
  std::error_code error;
  for (const fs::path& path : *paths) {
    const size_t size = fs::file_size(path, error);
    if (!error) files.emplace_back(fs::last_write_time(path, error), size, path);
  }
  std::ranges::sort(files, std::greater());
  size_t total = 0;
  for (const auto& [time, size, path] : files) {
    if ((total += size) > most_bytes_) fs::remove(path, error);
  }
}

}  // namespace muster::gpu
