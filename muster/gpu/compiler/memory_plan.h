// Places values in one buffer, so that those which are not needed at the same time share room.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace muster::gpu {

// cuBLAS chooses its kernels by the alignment of their operands, up to this many bytes.
inline constexpr size_t kAlignment = 256;

// A value that is needed from one step to another, both included.
struct Lifetime {
  size_t bytes = 0;
  size_t first_step = 0;
  size_t last_step = 0;
};

struct MemoryPlan {
  std::vector<size_t> offsets;  // One for each value. These and the total are aligned.
  size_t bytes = 0;
};

MemoryPlan PlanMemory(std::span<const Lifetime> values);

}  // namespace muster::gpu
