#include "muster/kernels/media/media_ops.h"

#include "muster/kernels/internal/families.h"

namespace muster::internal {

void AddMediaOps(OpTable& ops) {
  AddImageDecodingOps(ops);
  AddSoundOps(ops);
}

}  // namespace muster::internal
