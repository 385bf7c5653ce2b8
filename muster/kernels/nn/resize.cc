#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>
#include <vector>

#include "muster/kernels/nn/compute_type.h"
#include "muster/kernels/nn/nn_ops.h"
#include "muster/kernels/support/arguments.h"
#include "muster/kernels/support/cast.h"

namespace muster::internal {
namespace {

// Where a pixel of the resized image lies along one axis of the original.
struct Sample {
  int64_t lower;
  int64_t upper;
  float fraction;  // Of the way from lower to upper.
};

struct ResizeOptions {
  bool bilinear;
  bool align_corners;
  bool half_pixel_centers;

  std::vector<Sample> SampleAxis(int64_t original, int64_t resized) const {
    const int64_t ends = align_corners && resized > 1 ? 1 : 0;
    const float scale = static_cast<float>(original - ends) / static_cast<float>(resized - ends);
    const auto within = [&](float index) {
      return std::clamp<int64_t>(static_cast<int64_t>(index), 0, original - 1);
    };
    std::vector<Sample> samples(resized);
    for (int64_t i = 0; i < resized; ++i) {
      float place = (static_cast<float>(i) + (half_pixel_centers ? 0.5F : 0.0F)) * scale;
      if (!bilinear) {
        place = align_corners ? std::round(place) : std::floor(place);
      } else if (half_pixel_centers) {
        place -= 0.5F;
      }
      samples[i] = {within(std::floor(place)), within(std::ceil(place)), place - std::floor(place)};
    }
    return samples;
  }
};

// The four original pixels round a resized one, as offsets of elements.
struct Corners {
  int64_t top_left, top_right, bottom_left, bottom_right;
  float down, across;
};

// Calls visit(offset of a resized pixel, its corners). The shapes differ only in height and width.
void ForEachPixel(const ResizeOptions& options, const Tensor& original, const Tensor& resized,
                  absl::FunctionRef<void(int64_t, const Corners&)> visit) {
  if (resized.size() == 0) return;
  const std::vector<Sample> rows = options.SampleAxis(original.dim(1), resized.dim(1));
  const std::vector<Sample> columns = options.SampleAxis(original.dim(2), resized.dim(2));
  const int64_t channels = original.dim(3);
  int64_t next = 0;
  for (int64_t image = 0; image < original.dim(0); ++image) {
    const auto at = [&](int64_t y, int64_t x) {
      return ((image * original.dim(1) + y) * original.dim(2) + x) * channels;
    };
    for (const Sample& y : rows) {
      for (const Sample& x : columns) {
        visit(next, {at(y.lower, x.lower), at(y.lower, x.upper), at(y.upper, x.lower),
                     at(y.upper, x.upper), y.fraction, x.fraction});
        next += channels;
      }
    }
  }
}

absl::Status ExpectImages(const Tensor& images, std::string_view what) {
  MUSTER_RETURN_IF_ERROR(ExpectRank(images, 4, what));
  MUSTER_RETURN_IF_ERROR(ComputeType(Arithmetic::kOrdered, images.dtype()).status());
  if (images.dim(1) > 0 && images.dim(2) > 0 && images.dim(3) > 0) return absl::OkStatus();
  return InvalidArgument(what, " must have pixels and channels, but have shape ", images.shape());
}

// The shape of the images in input 0, with the height and width in input 1.
absl::StatusOr<Shape> ReadNewShape(const KernelContext& context) {
  const Tensor& images = context.input(0);
  MUSTER_RETURN_IF_ERROR(ExpectImages(images, "the images"));
  MUSTER_ASSIGN_OR_RETURN(const Shape size, ReadShape(context.input(1), "the size"));
  if (size.rank() != 2 || size.ElementCount() == 0) {
    return InvalidArgument("the size must be a positive height and width, but is ", size);
  }
  return Shape{images.dim(0), size[0], size[1], images.dim(3)};
}

absl::Status Bilinear(KernelContext& context, const ResizeOptions& options) {
  MUSTER_ASSIGN_OR_RETURN(Shape shape, ReadNewShape(context));
  MUSTER_ASSIGN_OR_RETURN(const Tensor images, Cast(context.input(0), DType::kFloat32));
  if (shape == images.shape()) return SetResult(context, images);
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(DType::kFloat32, std::move(shape)));
  const auto blend = [](float a, float b, float fraction) { return a + (b - a) * fraction; };
  ForEachPixel(options, images, out, [&](int64_t pixel, const Corners& at) {
    for (int64_t c = 0; c < images.dim(3); ++c) {
      const float* const x = images.data<float>() + c;
      out.mutable_data<float>()[pixel + c] =
          blend(blend(x[at.top_left], x[at.top_right], at.across),
                blend(x[at.bottom_left], x[at.bottom_right], at.across), at.down);
    }
  });
  return SetResult(context, std::move(out));
}

absl::Status BilinearGrad(KernelContext& context, const ResizeOptions& options) {
  const Tensor& dy = context.input(0);
  const Tensor& images = context.input(1);
  MUSTER_RETURN_IF_ERROR(ExpectDType(dy, DType::kFloat32, "the gradients"));
  MUSTER_RETURN_IF_ERROR(ExpectImages(dy, "the gradients"));
  MUSTER_RETURN_IF_ERROR(ExpectImages(images, "the original images"));
  MUSTER_ASSIGN_OR_RETURN(const DType wide, ComputeType(Arithmetic::kFloats, images.dtype()));
  MUSTER_ASSIGN_OR_RETURN(
      Tensor out, Tensor::Zeros(wide, {dy.dim(0), images.dim(1), images.dim(2), dy.dim(3)}));
  MUSTER_RETURN_IF_ERROR(Dispatch(kWideFloats, wide, [&]<typename T>() {
    ForEachPixel(options, out, dy, [&](int64_t pixel, const Corners& at) {
      for (int64_t c = 0; c < dy.dim(3); ++c) {
        const float gradient = dy.data<float>()[pixel + c];
        T* const dx = out.mutable_data<T>() + c;
        dx[at.top_left] += gradient * (1 - at.down) * (1 - at.across);
        dx[at.top_right] += gradient * (1 - at.down) * at.across;
        dx[at.bottom_left] += gradient * at.down * (1 - at.across);
        dx[at.bottom_right] += gradient * at.down * at.across;
      }
    });
  }));
  return SetResult(context, Cast(std::move(out), images.dtype()));
}

absl::Status Nearest(KernelContext& context, const ResizeOptions& options) {
  MUSTER_ASSIGN_OR_RETURN(Shape shape, ReadNewShape(context));
  const Tensor& images = context.input(0);
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(images.dtype(), std::move(shape)));
  const size_t size = ElementSize(images.dtype());
  ForEachPixel(options, images, out, [&](int64_t pixel, const Corners& at) {
    std::memcpy(out.mutable_bytes() + pixel * size, images.bytes() + at.top_left * size,
                images.dim(3) * size);
  });
  return SetResult(context, std::move(out));
}

absl::Status NearestGrad(KernelContext& context, const ResizeOptions& options) {
  MUSTER_ASSIGN_OR_RETURN(Shape shape, ReadNewShape(context));
  const DType dtype = context.input(0).dtype();
  MUSTER_ASSIGN_OR_RETURN(const DType wide, ComputeType(Arithmetic::kSums, dtype));
  MUSTER_ASSIGN_OR_RETURN(const Tensor dy, Cast(context.input(0), wide));
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Zeros(wide, std::move(shape)));
  MUSTER_RETURN_IF_ERROR(Dispatch(kSumTypes, wide, [&]<typename T>() {
    ForEachPixel(options, out, dy, [&](int64_t pixel, const Corners& at) {
      for (int64_t c = 0; c < dy.dim(3); ++c) {
        out.mutable_data<T>()[at.top_left + c] += dy.data<T>()[pixel + c];
      }
    });
  }));
  return SetResult(context, Cast(std::move(out), dtype));
}

KernelFactory WithOptions(absl::Status (*run)(KernelContext&, const ResizeOptions&),
                          bool bilinear) {
  return [run, bilinear](NodeInfo& node) -> absl::StatusOr<Kernel> {
    const ResizeOptions options = {bilinear, node.Get("align_corners", false),
                                   node.Get("half_pixel_centers", false)};
    if (options.align_corners && options.half_pixel_centers) {
      return InvalidArgument("align_corners and half_pixel_centers cannot both be set");
    }
    return Kernel([run, options](KernelContext& context) { return run(context, options); });
  };
}

}  // namespace

void AddResizeOps(OpTable& ops) {
  ops.Add("ResizeBilinear", "images, size -> resized_images", WithOptions(Bilinear, true),
          {.shape_inputs = {1}, .expands = true});
  ops.Add("ResizeBilinearGrad", "grads, original_image -> output", WithOptions(BilinearGrad, true),
          {.expands = true});
  ops.Add("ResizeNearestNeighbor", "images, size -> resized_images", WithOptions(Nearest, false),
          {.shape_inputs = {1}, .expands = true});
  ops.Add("ResizeNearestNeighborGrad", "grads, size -> output", WithOptions(NearestGrad, false),
          {.shape_inputs = {1}, .expands = true});
}

}  // namespace muster::internal
