#include "muster/kernels/internal/families.h"
#include "muster/kernels/random/streams.h"

namespace muster::internal {

void AddRandomOps(OpTable& ops) {
  AddStreamOps(ops);
  AddShapedSamplerOps(ops);
  AddParameterizedSamplerOps(ops);
  AddSelectionOps(ops);
  AddCandidateOps(ops);
}

}  // namespace muster::internal
