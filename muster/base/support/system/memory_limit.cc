#include "muster/base/support/system/memory_limit.h"

#include <fcntl.h>
#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <utility>

#include "muster/base/internal/cgroup.h"
#include "muster/base/limits.h"
#include "muster/base/status.h"

namespace muster::internal {
namespace {

// What may still be allocated before the next measurement.
constinit std::atomic<int64_t> credit = 0;

constinit thread_local bool refusable = false;
constinit thread_local size_t uncharged_bytes = 0;

int64_t DefaultLimit() {
  static const int64_t limit = [] {
    // Reading the cgroup's files allocates, and charging for that would ask for the limit again.
    const RefusableMemory restores_on_return;
    refusable = false;
    const double machine = static_cast<double>(sysconf(_SC_PHYS_PAGES)) * getpagesize();
    return static_cast<int64_t>(0.9 * std::min(CgroupMemoryBytes(), machine));
  }();
  return limit;
}

}  // namespace

int64_t MemoryLimitBytes() {
  const int64_t given = GetLimits().max_memory_bytes;
  return given > 0 ? given : DefaultLimit();
}

// It runs inside operator new, so it allocates nothing.
int64_t MemoryInUseBytes() {
  std::array<char, 128> text{};
  const int file = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
  if (file < 0) return 0;
  const bool was_read = read(file, text.data(), text.size() - 1) > 0;
  close(file);
  std::array<int64_t, 3> pages{};  // Mapped, resident, and resident from files.
  char* next = text.data();
  for (int64_t& count : pages) count = std::strtoll(next, &next, 10);
  return was_read ? (pages[1] - pages[2]) * getpagesize() : 0;
}

bool HasMemoryFor(size_t bytes, size_t promised) {
  const auto wanted = static_cast<int64_t>(std::min(bytes, size_t{1} << 48));
  if (credit.fetch_sub(wanted, std::memory_order_relaxed) > wanted) return true;
  const auto headroom = [&] {
    const int64_t used = std::max(MemoryInUseBytes(), static_cast<int64_t>(promised));
    return MemoryLimitBytes() - used - wanted;
  };
  int64_t left = headroom();
  if (left < 0 && malloc_trim(0) != 0) left = headroom();
  constexpr int64_t kMostCredit = 256 << 20;
  credit.store(std::clamp<int64_t>(left / 8, 0, kMostCredit), std::memory_order_relaxed);
  return left >= 0;
}

absl::Status MemoryLimitError() {
  return ResourceExhausted("out of memory: the process may use at most ", MemoryLimitBytes() >> 20,
                           " MiB (max-memory)");
}

void ForgetMemoryHeadroom() { credit = 0; }

RefusableMemory::RefusableMemory() : outer_(Exchange(true)) {
  if (!outer_) uncharged_bytes = 0;
}

RefusableMemory::~RefusableMemory() { Exchange(outer_); }

bool RefusableMemory::Exchange(bool now_refusable) {
  return std::exchange(refusable, now_refusable);
}

void ChargeAllocation(size_t bytes) {
  if (!refusable) return;
  uncharged_bytes += bytes;
  // Bookkeeping, which copes least well with a failure, allocates in small pieces. Those are
  // refused only if nothing else is there to refuse.
  if (uncharged_bytes < (bytes >= 1024 ? size_t{256} << 10 : size_t{8} << 20)) return;
  if (!HasMemoryFor(std::exchange(uncharged_bytes, 0))) throw MemoryLimitExceeded();
}

}  // namespace muster::internal
