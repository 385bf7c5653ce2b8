#include "muster/gpu/compiler/memory_plan.h"

#include <algorithm>
#include <map>
#include <numeric>

namespace muster::gpu {

// The largest value first, each in the first gap that fits. Small values then fill the gaps.
MemoryPlan PlanMemory(std::span<const Lifetime> values) {
  const auto room_for = [&](size_t value) {
    return (values[value].bytes + kAlignment - 1) / kAlignment * kAlignment;
  };
  std::vector<size_t> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), room_for);

  MemoryPlan plan{std::vector<size_t>(values.size())};
  std::multimap<size_t, size_t> placed;  // The values so far, by their offsets.
  for (const size_t value : order) {
    size_t offset = 0;
    for (const auto& [start, other] : placed) {
      if (offset + room_for(value) <= start) break;
      if (values[other].first_step <= values[value].last_step &&
          values[value].first_step <= values[other].last_step) {
        offset = std::max(offset, start + room_for(other));
      }
    }
    placed.emplace(offset, value);
    plan.offsets[value] = offset;
    plan.bytes = std::max(plan.bytes, offset + room_for(value));
  }
  return plan;
}

}  // namespace muster::gpu
