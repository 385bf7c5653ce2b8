#pragma once

#include <cstdint>
#include <memory>

#include "muster/values/support/buffer_pool.h"

namespace muster::internal {

// Unset memory for a kernel's own use, aligned to a cache line. Throws as AllocateBuffer does.
template <typename T>
std::shared_ptr<T[]> Scratch(int64_t count) {
  return std::static_pointer_cast<T[]>(AllocateBuffer(count * sizeof(T)));
}

}  // namespace muster::internal
