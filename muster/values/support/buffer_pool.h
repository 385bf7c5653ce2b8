#pragma once

#include <cstddef>
#include <memory>

namespace muster::internal {

// Unset memory, aligned to 64 bytes. Freed buffers are kept for reuse: up to 4 MiB of small ones a
// thread, and 64 MiB of large ones a process, or up to 512 MiB for a second. Throws std::bad_alloc,
// past the memory limit too.
std::shared_ptr<void> AllocateBuffer(size_t bytes);

}  // namespace muster::internal
