// The program's operator new, which lets the memory limit refuse all that a kernel allocates: its
// strings, tables and scratch space as well as its tensors.

#include <cstdlib>
#include <new>

#include "absl/base/config.h"
#include "muster/base/support/system/memory_limit.h"

// ThreadSanitizer needs its own, to tell which library allocates.
#ifndef ABSL_HAVE_THREAD_SANITIZER

void* operator new(std::size_t bytes) {
  muster::internal::ChargeAllocation(bytes);
  if (void* const block = std::malloc(bytes > 0 ? bytes : 1)) return block;
  throw std::bad_alloc();
}

// AddressSanitizer's own would not come here, and its blocks may not go to `free`.
void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept try {
  return operator new(bytes);
} catch (const std::bad_alloc&) {
  return nullptr;
}

void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, std::size_t /*bytes*/) noexcept { std::free(block); }

#endif
