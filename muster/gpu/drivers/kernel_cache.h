// Compiled kernels on disk, which all of a user's processes share.
#pragma once

#include <atomic>
#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "muster/base/digest.h"

namespace muster::gpu {

// A file holds the version of its format, a digest of its key and kernel, and the kernel. It
// appears whole or not at all, and one that is damaged counts as absent. A cache that cannot be
// read or written only costs time, so nothing here fails. Safe on any thread.
class KernelCache {
 public:
  static constexpr size_t kMostBytes = size_t{256} << 20;

  // muster/kernels under $XDG_CACHE_HOME, or under ~/.cache. Empty if there is neither.
  static std::filesystem::path DefaultFolder();

  // With an empty path, it keeps nothing.
  explicit KernelCache(std::filesystem::path folder, size_t most_bytes = kMostBytes)
      : folder_(std::move(folder)), most_bytes_(most_bytes), stored_since_trim_(most_bytes) {}

  std::optional<std::string> Find(const Digest& key) const;

  // It removes the files that were used longest ago, when it first stores and then after each
  // sixteenth of the bound. So each process can exceed the bound by that much.
  void Store(const Digest& key, std::string_view kernel);

 private:
  void Trim() const;

  const std::filesystem::path folder_;
  const size_t most_bytes_;
  std::atomic<size_t> stored_since_trim_;
};

}  // namespace muster::gpu
