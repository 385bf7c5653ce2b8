#include "muster/kernels/products/transpose.h"

#include "muster/kernels/products/vector_kernels.h"

namespace muster::internal {

void TransposeMatrix(int64_t rows, int64_t columns, const float* from, RowOffsets from_rows,
                     float* to, RowOffsets to_rows) {
  const VectorKernels* const kernels = BestVectorKernels();
  if (kernels != nullptr && rows >= 4 && columns >= 4) {
    kernels->transpose(rows, columns, from, from_rows, to, to_rows);
  } else {
    TransposeMatrix<float>(rows, columns, from, from_rows, to, to_rows);
  }
}

}  // namespace muster::internal
