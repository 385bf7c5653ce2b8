// Cutting images into patches, as vision transformers do.
#include <utility>
#include <vector>

#include "muster/engine/support/kernel_access.h"
#include "muster/engine/support/run_context.h"
#include "muster/kernels/array/sizes.h"
#include "muster/kernels/image/image_ops.h"
#include "muster/kernels/nn/window_placement.h"
#include "muster/kernels/support/arguments.h"
#include "muster/kernels/support/elements.h"

namespace muster::internal {
namespace {

struct Patches {
  absl::StatusOr<WindowAxis> Along(const Tensor& images, int axis) const {
    return PlaceWindows({images.dim(axis), 0, sizes[axis], strides[axis], rates[axis], 0}, same);
  }

  absl::Status operator()(KernelContext& context) const {
    const Tensor& images = context.input(0);
    MUSTER_RETURN_IF_ERROR(ExpectRank(images, 4, "the images"));
    MUSTER_ASSIGN_OR_RETURN(const WindowAxis rows, Along(images, 1));
    MUSTER_ASSIGN_OR_RETURN(const WindowAxis columns, Along(images, 2));
    const int64_t channels = images.dim(3);
    const Window window = {images.dim(0), rows, columns, channels};
    MUSTER_ASSIGN_OR_RETURN(const int64_t depth, MultiplySizes(rows.taps * columns.taps, channels));
    MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Zeros(images.dtype(), window.OutputShape(depth)));
    for (int64_t image = 0; image < window.batch && out.size() > 0; ++image) {
      window.ForEach(image, RunOf(context).cancel, [&](int64_t patch, const Taps& taps) {
        taps.ForEach([&](int64_t pixel, int64_t tap) {
          CopyElements(images, pixel * channels, channels, out, patch * depth + tap * channels);
        });
      });
    }
    MUSTER_RETURN_IF_ERROR(context.CheckCancelled());
    return SetResult(context, std::move(out));
  }

  ImageSizes sizes;
  ImageSizes strides;
  ImageSizes rates;
  bool same;
};

absl::StatusOr<ImageSizes> ReadSpatial(NodeInfo& node, std::string_view name) {
  MUSTER_ASSIGN_OR_RETURN(const ImageSizes sizes,
                          ToImageSizes(node.Get<std::vector<int64_t>>(name), name));
  if (sizes[0] == 1 && sizes[3] == 1) return sizes;
  return Unimplemented(name, " must be 1 for the batch and the channels, but are ", Shape(sizes));
}

absl::StatusOr<Kernel> MakePatches(NodeInfo& node) {
  Patches patches{};
  MUSTER_ASSIGN_OR_RETURN(patches.sizes, ReadSpatial(node, "ksizes"));
  MUSTER_ASSIGN_OR_RETURN(patches.strides, ReadSpatial(node, "strides"));
  MUSTER_ASSIGN_OR_RETURN(patches.rates, ReadSpatial(node, "rates"));
  MUSTER_ASSIGN_OR_RETURN(patches.same, ReadPadsToSame(node));
  return patches;
}

}  // namespace

void AddPatchOps(OpTable& ops) { ops.Add("ExtractImagePatches", "images -> patches", MakePatches); }

}  // namespace muster::internal
