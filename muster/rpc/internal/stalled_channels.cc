#include "muster/rpc/internal/stalled_channels.h"

#include <map>
#include <mutex>
#include <utility>

#include "muster/base/support/timer.h"

namespace muster::internal {
namespace {

struct Kept {
  struct Entry {
    std::shared_ptr<grpc::Channel> channel;
    Timer expiry;
  };

  static Kept& Get() {
    static auto* const kept = new Kept;
    return *kept;
  }

  std::mutex mutex;
  std::multimap<std::string, Entry> entries;  // Of equal keys, the oldest comes first.
};

}  // namespace

void KeepStalledChannel(std::string key, std::shared_ptr<grpc::Channel> channel) {
  constexpr size_t kMostKept = 1024;
  Kept& kept = Kept::Get();
  const std::lock_guard lock(kept.mutex);
  if (kept.entries.size() >= kMostKept) return;
  Timer expiry(absl::Minutes(1), [key] { TakeStalledChannel(key); });
  kept.entries.emplace(std::move(key), Kept::Entry{std::move(channel), std::move(expiry)});
}

std::shared_ptr<grpc::Channel> TakeStalledChannel(const std::string& key) {
  Kept& kept = Kept::Get();
  const std::lock_guard lock(kept.mutex);
  const auto oldest = kept.entries.lower_bound(key);
  if (oldest == kept.entries.end() || oldest->first != key) return nullptr;
  return std::move(kept.entries.extract(oldest).mapped().channel);
}

}  // namespace muster::internal
