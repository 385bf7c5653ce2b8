#include "muster/kernels/math/vector_width.h"

#include <dnnl.h>

namespace muster::internal {

VectorWidth UsableVectorWidth() {
  // Each of oneDNN's instruction sets has the bits of those that it includes.
  const auto has = [](dnnl_cpu_isa_t isa) { return (dnnl_get_effective_cpu_isa() & isa) == isa; };
  static const VectorWidth kWidth = has(dnnl_cpu_isa_avx512_core) ? VectorWidth::kAvx512
                                    : has(dnnl_cpu_isa_avx2)      ? VectorWidth::kAvx2
                                                                  : VectorWidth::kBaseline;
  return kWidth;
}

}  // namespace muster::internal
