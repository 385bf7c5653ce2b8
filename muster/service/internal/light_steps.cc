#include "muster/service/internal/light_steps.h"

#include <algorithm>

namespace muster::internal {
namespace {

// Stops at kHeavy, which also bounds its recursion.
size_t AddBurden(const Value& value, size_t burden) {
  constexpr size_t kSmallBytes = 64 << 10;
  if (++burden >= kHeavy) return kHeavy;
  if (value.is_tuple()) {
    for (const Value& element : value.elements()) {
      burden = AddBurden(element, burden);
      if (burden == kHeavy) break;
    }
    return burden;
  }
  const bool light = value.is_computation()
                         ? value.computation().As<Computation::Leaf>() != nullptr
                         : value.is_tensor() && value.MemorySize() <= kSmallBytes;
  return light ? burden : kHeavy;
}

}  // namespace

size_t BurdenOf(const Creation& creation, size_t of_inputs) {
  const auto* const value = std::get_if<Value>(&creation.what);
  return value != nullptr ? AddBurden(*value, 0) : std::min(of_inputs + 1, kHeavy);
}

}  // namespace muster::internal
