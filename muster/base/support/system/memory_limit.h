// Holds the process under Limits::max_memory_bytes.
//
// The measure is the memory that the system says the process has, so nothing needs counting when it
// is freed. It is read again whenever a share of the last headroom has been allocated.
#pragma once

#include <cstddef>
#include <cstdint>
#include <new>

#include "muster/base/status.h"

namespace muster::internal {

// StatusFromCurrentException makes it a RESOURCE_EXHAUSTED that names the limit.
struct MemoryLimitExceeded final : std::bad_alloc {};

// The limit in force, and the resident memory that no file backs.
int64_t MemoryLimitBytes();
int64_t MemoryInUseBytes();

// Whether the process may take `bytes` more. It has at least `promised` already, even if the system
// has yet to give the pages.
bool HasMemoryFor(size_t bytes, size_t promised = 0);
absl::Status MemoryLimitError();

// Call it when the limit changes.
void ForgetMemoryHeadroom();

// While one lives, ChargeAllocation on its thread or coroutine may throw. Work that allocates under
// 256 KiB is never refused, so small calls go on while a large one is failing.
class RefusableMemory {
 public:
  RefusableMemory();
  RefusableMemory(const RefusableMemory&) = delete;
  RefusableMemory& operator=(const RefusableMemory&) = delete;
  ~RefusableMemory();

  // For a thread that changes stacks: sets whether one lives, and tells whether one did.
  static bool Exchange(bool refusable);

 private:
  bool outer_;
};

// Calls `work`, which returns an absl::Status or StatusOr, with RefusableMemory. Never throws.
template <typename Work>
auto UnderMemoryLimit(const Work& work) -> decltype(work()) try {
  const RefusableMemory refusable;
  return work();
} catch (...) {
  return StatusFromCurrentException();
}

// Call it before allocating. Throws MemoryLimitExceeded.
void ChargeAllocation(size_t bytes);

}  // namespace muster::internal
