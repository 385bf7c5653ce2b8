#include "muster/kernels/image/image_ops.h"

#include "muster/kernels/internal/families.h"
#include "muster/kernels/support/arguments.h"
#include "muster/kernels/support/cast.h"

namespace muster::internal {

absl::StatusOr<Tensor> ReadImages(const Tensor& images, DType dtype) {
  const bool real = IsFloating(images.dtype()) || IsInteger(images.dtype());
  if (!real || images.rank() != 4 || images.shape().AxesFrom(1).ElementCount() == 0) {
    return InvalidArgument("expected images with pixels and channels, got ", images.TypeString());
  }
  return Cast(images, dtype);
}

absl::StatusOr<Shape> ReadImageSize(const Tensor& size) {
  MUSTER_ASSIGN_OR_RETURN(Shape shape, ReadShape(size, "the size"));
  if (shape.rank() == 2 && shape.ElementCount() > 0) return shape;
  return InvalidArgument("the size must be a positive height and width, but is ", shape);
}

void AddImageOps(OpTable& ops) {
  AddColorOps(ops);
  AddPatchOps(ops);
  AddResamplingOps(ops);
  AddWarpingOps(ops);
  AddBoxOps(ops);
  AddPoolPositionOps(ops);
}

}  // namespace muster::internal
