// Ops that need to know where each window of a max pooling has its largest value.
#include <utility>

#include "muster/engine/support/kernel_access.h"
#include "muster/engine/support/run_context.h"
#include "muster/kernels/array/gather.h"
#include "muster/kernels/array/scatter.h"
#include "muster/kernels/array/sizes.h"
#include "muster/kernels/array/with_attr.h"
#include "muster/kernels/image/image_ops.h"
#include "muster/kernels/nn/window.h"
#include "muster/kernels/nn/window_placement.h"
#include "muster/kernels/reductions/positions.h"
#include "muster/kernels/sparse/sparse_tensor.h"
#include "muster/kernels/support/cast.h"

namespace muster::internal {
namespace {

struct Pooling {
  // Positions count the elements of the whole batch. The first of equals wins.
  absl::StatusOr<Tensor> FindLargest(const KernelContext& context) const {
    MUSTER_ASSIGN_OR_RETURN(const Tensor images, ReadImages(context.input(0), DType::kFloat64));
    MUSTER_ASSIGN_OR_RETURN(const Window w,
                            options.Over(images.shape(), sizes[1], sizes[2], strides));
    MUSTER_ASSIGN_OR_RETURN(Tensor positions,
                            Tensor::Allocate(DType::kInt64, w.OutputShape(w.channels)));
    const double* const x = images.data<double>();
    for (int64_t image = 0; image < w.batch; ++image) {
      w.ForEach(image, RunOf(context).cancel, [&](int64_t output, const Taps& taps) {
        for (int64_t c = 0; c < w.channels; ++c) {
          int64_t best = taps.first_pixel * w.channels + c;
          taps.ForEach([&](int64_t pixel, int64_t /*tap*/) {
            if (x[pixel * w.channels + c] > x[best]) best = pixel * w.channels + c;
          });
          positions.mutable_data<int64_t>()[output * w.channels + c] = best;
        }
      });
    }
    MUSTER_RETURN_IF_ERROR(context.CheckCancelled());
    return positions;
  }

  WindowOptions options;
  ImageSizes sizes;
  ImageSizes strides;
  bool across_batch;
  DType position_dtype;
};

absl::StatusOr<Tensor> Pick(const Tensor& x, const Tensor& positions) {
  MUSTER_ASSIGN_OR_RETURN(const Tensor flat, x.Reshaped({x.size()}));
  return Gather(flat, positions);
}

absl::Status PoolWithPositions(KernelContext& context, const Pooling& pooling) {
  const Tensor& x = context.input(0);
  MUSTER_ASSIGN_OR_RETURN(Tensor positions, pooling.FindLargest(context));
  MUSTER_ASSIGN_OR_RETURN(const Tensor largest, Pick(x, positions));
  if (!pooling.across_batch) {
    for (int64_t& position : positions.mutable_values<int64_t>())
      position %= CountFrom(x.shape(), 1);
  }
  return SetResults(context,
                    {largest, NarrowPositions(std::move(positions), pooling.position_dtype)});
}

absl::Status SecondGradient(KernelContext& context, const Pooling& pooling) {
  MUSTER_RETURN_IF_ERROR(ExpectSameShape(context.input(0), context.input(2)));
  MUSTER_ASSIGN_OR_RETURN(const Tensor positions, pooling.FindLargest(context));
  MUSTER_RETURN_IF_ERROR(ExpectSameShape(positions, context.input(1)));
  return SetResult(context, Pick(context.input(2), positions));
}

absl::Status GradientByPositions(KernelContext& context, bool across_batch) {
  const Tensor& x = context.input(0);
  const Tensor& gradient = context.input(1);
  MUSTER_ASSIGN_OR_RETURN(Tensor positions, ToInt64(context.input(2), "argmax"));
  MUSTER_RETURN_IF_ERROR(ExpectSameShape(gradient, positions));
  if (x.rank() != 4 || gradient.rank() != 4 || gradient.dim(0) != x.dim(0)) {
    return InvalidArgument("a gradient of shape ", gradient.shape(),
                           " does not fit images of shape ", x.shape());
  }
  const int64_t image_size = CountFrom(x.shape(), 1);
  MUSTER_RETURN_IF_ERROR(
      ExpectIndicesBelow(positions.values<int64_t>(), across_batch ? x.size() : image_size));
  positions.MakeUnique();
  for (int64_t i = 0; i < positions.size() && !across_batch; ++i) {
    positions.mutable_data<int64_t>()[i] += i / CountFrom(positions.shape(), 1) * image_size;
  }
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Zeros(x.dtype(), x.shape()));
  MUSTER_RETURN_IF_ERROR(
      ScatterRows(ScatterMode::kAdd, out, positions.values<int64_t>(), gradient));
  return SetResult(context, std::move(out));
}

KernelFactory OnWindows(absl::Status (*run)(KernelContext&, const Pooling&)) {
  return [run](NodeInfo& node) -> absl::StatusOr<Kernel> {
    MUSTER_RETURN_IF_ERROR(ReadPadsToSame(node).status());
    MUSTER_ASSIGN_OR_RETURN(const WindowOptions options, WindowOptions::Read(node));
    MUSTER_ASSIGN_OR_RETURN(const ImageSizes sizes,
                            ToImageSizes(node.Get<std::vector<int64_t>>("ksize"), "ksize"));
    MUSTER_ASSIGN_OR_RETURN(const ImageSizes strides,
                            ToImageSizes(node.Get<std::vector<int64_t>>("strides"), "the strides"));
    if (sizes[0] != 1 || sizes[3] != 1)
      return Unimplemented("ksize must be 1 for the batch and the channels");

    return
        [run, pooling = Pooling{options, sizes, strides, node.Get("include_batch_in_index", false),
                                node.Get("Targmax", DType::kInt64)}](KernelContext& context) {
          return run(context, pooling);
        };
  };
}

}  // namespace

void AddPoolPositionOps(OpTable& ops) {
  ops.Add("MaxPoolWithArgmax", "input -> output, argmax", OnWindows(PoolWithPositions));
  ops.Add("MaxPoolGradGrad", "orig_input, orig_output, grad -> output", OnWindows(SecondGradient));
  ops.Add("MaxPoolGradWithArgmax", "input, grad, argmax -> output",
          WithAttr(GradientByPositions, "include_batch_in_index", false));
}

}  // namespace muster::internal
