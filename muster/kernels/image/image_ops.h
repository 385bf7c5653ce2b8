// One function a file of this folder, which adds its ops; and what they share.
#pragma once

#include "muster/engine/op_table.h"

namespace muster::internal {

// A batch of images of real numbers, none of them empty, cast to this dtype.
absl::StatusOr<Tensor> ReadImages(const Tensor& images, DType dtype);

// A positive height and width.
absl::StatusOr<Shape> ReadImageSize(const Tensor& size);

void AddColorOps(OpTable& ops);
void AddPatchOps(OpTable& ops);
void AddResamplingOps(OpTable& ops);
void AddWarpingOps(OpTable& ops);
void AddBoxOps(OpTable& ops);
void AddPoolPositionOps(OpTable& ops);

}  // namespace muster::internal
