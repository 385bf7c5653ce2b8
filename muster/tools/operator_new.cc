// The program's operator new, which lets the memory limit refuse all that a kernel allocates: its
// strings, tables and scratch space as well as its tensors.

#include <cstdlib>
#include <new>

#include "absl/base/config.h"
#include "muster/base/internal/memory_limit.h"

// A sanitizer needs its own.
#if !defined(ABSL_HAVE_ADDRESS_SANITIZER) && !defined(ABSL_HAVE_THREAD_SANITIZER)

void* operator new(std::size_t bytes) {
  muster::internal::ChargeAllocation(bytes);
  if (void* const block = std::malloc(bytes > 0 ? bytes : 1)) return block;
  throw std::bad_alloc();
}

void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, std::size_t /*bytes*/) noexcept { std::free(block); }

#endif
