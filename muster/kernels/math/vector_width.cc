#include "muster/kernels/math/vector_width.h"

#include "muster/kernels/math/instruction_set.h"

namespace muster::internal {

VectorWidth UsableVectorWidth() {
  const InstructionSet set = UsableInstructionSet();
  if (set == InstructionSet::kAvx512) return VectorWidth::kAvx512;
  return set == InstructionSet::kAvx2 ? VectorWidth::kAvx2 : VectorWidth::kBaseline;
}

}  // namespace muster::internal
