// Ops that read each pixel of their result from some point of an image.
#include <algorithm>
#include <array>
#include <cmath>
#include <string>
#include <utility>

#include "muster/kernels/array/sizes.h"
#include "muster/kernels/image/image_ops.h"
#include "muster/kernels/internal/arguments.h"
#include "muster/kernels/math/cast.h"

namespace muster::internal {
namespace {

struct Point {
  float y;
  float x;
};

constexpr Point kOutside = {-2, -2};

// Reads a batch of float64 images between their pixels. All round them lies `background`. As in
// TensorFlow, a nearest pixel is exact, and a blend is float32.
struct Sampler {
  // Null outside the image.
  const double* Pixel(int64_t image, float y, float x) const {
    const auto within = [&](float index, int axis) {
      return index >= 0 && double{index} < static_cast<double>(images.dim(axis));
    };
    if (!within(y, 1) || !within(x, 2)) return nullptr;
    const int64_t row = image * images.dim(1) + static_cast<int64_t>(y);
    return images.data<double>() + (row * images.dim(2) + static_cast<int64_t>(x)) * images.dim(3);
  }

  void Read(int64_t image, Point point, double* out) const {
    const float top = bilinear ? std::floor(point.y) : std::round(point.y);
    const float left = bilinear ? std::floor(point.x) : std::round(point.x);
    const std::array corners = {Pixel(image, top, left), Pixel(image, top, left + 1),
                                Pixel(image, top + 1, left), Pixel(image, top + 1, left + 1)};
    const auto blend = [](double a, double b, float share) {
      return (1 - share) * static_cast<float>(a) + share * static_cast<float>(b);
    };
    for (int64_t c = 0; c < images.dim(3); ++c) {
      const auto at = [&](int i) { return corners[i] != nullptr ? corners[i][c] : background; };
      out[c] = bilinear ? blend(blend(at(0), at(1), point.x - left),
                                blend(at(2), at(3), point.x - left), point.y - top)
                        : at(0);
    }
  }

  // Image i of the result reads image `source(i)`, at `locate(i, its own point)`.
  absl::StatusOr<Tensor> Warp(int64_t count, const Shape& size,
                              absl::FunctionRef<int64_t(int64_t)> source,
                              absl::FunctionRef<Point(int64_t, Point)> locate) const {
    MUSTER_ASSIGN_OR_RETURN(
        Tensor out, Tensor::Allocate(DType::kFloat64, {count, size[0], size[1], images.dim(3)}));
    auto* next = out.mutable_data<double>();
    for (int64_t i = 0; i < count; ++i) {
      for (int64_t y = 0; y < size[0]; ++y) {
        for (int64_t x = 0; x < size[1]; ++x, next += images.dim(3)) {
          Read(source(i), locate(i, {static_cast<float>(y), static_cast<float>(x)}), next);
        }
      }
    }
    return out;
  }

  Tensor images;
  bool bilinear;
  float background;
};

// Each brings a coordinate that lies outside an axis of this size back into it.
using Border = float (*)(float at, float size);

float Nearest(float at, float size) { return std::clamp(at, 0.0F, size - 1); }

float Reflect(float at, float size) {
  const float folded = std::fmod(at, 2 * size);
  if (at < 0) return Nearest(folded < -size ? folded + 2 * size : -folded - 1, size);
  return Nearest(folded >= size ? 2 * size - folded - 1 : folded, size);
}

// TensorFlow counts laps of one less than the size.
float Wrap(float at, float size) {
  if (size == 1 || (at >= 0 && at <= size - 1)) return Nearest(at, size);
  return Nearest(at - size * (std::trunc(at / (size - 1)) - (at < 0 ? 1.0F : 0.0F)), size);
}

absl::StatusOr<Border> FindBorder(std::string_view mode) {
  if (mode == "CONSTANT") return Border([](float at, float /*size*/) { return at; });
  if (mode == "NEAREST") return Nearest;
  if (mode == "REFLECT") return Reflect;
  if (mode == "WRAP") return Wrap;
  return InvalidArgument("unknown fill_mode ", Quote(mode));
}

absl::Status Project(KernelContext& context, bool bilinear, Border border) {
  constexpr int kParameters = 8;
  MUSTER_ASSIGN_OR_RETURN(const Tensor images, ReadImages(context.input(0), DType::kFloat64));
  MUSTER_ASSIGN_OR_RETURN(const Shape size, ReadImageSize(context.input(2)));
  MUSTER_ASSIGN_OR_RETURN(const float fill, ReadScalar<float>(context.input(3), "fill_value"));
  const Tensor& transforms = context.input(1);
  MUSTER_RETURN_IF_ERROR(ExpectDType(transforms, DType::kFloat32, "the transforms"));
  const bool shared = transforms.shape() == Shape{1, kParameters};
  if (!shared && transforms.shape() != Shape{images.dim(0), kParameters}) {
    return InvalidArgument("transforms of shape ", transforms.shape(), " do not fit ",
                           images.dim(0), " images");
  }
  const auto locate = [&](int64_t image, Point p) {
    const float* const t = transforms.data<float>() + (shared ? 0 : image * kParameters);
    const float depth = t[6] * p.x + t[7] * p.y + 1;
    if (depth == 0) return kOutside;
    return Point{
        border((t[3] * p.x + t[4] * p.y + t[5]) / depth, static_cast<float>(images.dim(1))),
        border((t[0] * p.x + t[1] * p.y + t[2]) / depth, static_cast<float>(images.dim(2)))};
  };
  const Sampler sampler = {images, bilinear, fill};
  MUSTER_ASSIGN_OR_RETURN(Tensor out,
                          sampler.Warp(images.dim(0), size, [](int64_t i) { return i; }, locate));
  return SetResult(context, Cast(std::move(out), context.input(0).dtype()));
}

absl::StatusOr<Kernel> MakeProjection(NodeInfo& node) {
  const auto method = node.Get<std::string>("interpolation");
  if (method != "BILINEAR" && method != "NEAREST") {
    return InvalidArgument("unknown interpolation ", Quote(method));
  }
  MUSTER_ASSIGN_OR_RETURN(const Border border,
                          FindBorder(node.Get<std::string>("fill_mode", "CONSTANT")));
  return [bilinear = method == "BILINEAR", border](KernelContext& context) {
    return Project(context, bilinear, border);
  };
}

// Where a position of a crop lies in an image, or -1 if outside. Its ends are shares of the image.
float AlongCrop(float position, int64_t crop_size, float from, float to, int64_t image_size) {
  const auto last = static_cast<float>(image_size - 1);
  const float at =
      crop_size == 1
          ? (from + to) / 2 * last
          : from * last + position * ((to - from) * last / static_cast<float>(crop_size - 1));
  return at >= 0 && at <= last ? at : -1;
}

absl::Status CropAndResize(KernelContext& context, bool bilinear, float background) {
  MUSTER_ASSIGN_OR_RETURN(const Tensor images, ReadImages(context.input(0), DType::kFloat64));
  MUSTER_ASSIGN_OR_RETURN(const Integers sources, ReadIntegers(context.input(2), "box_ind"));
  MUSTER_ASSIGN_OR_RETURN(const Shape size, ReadImageSize(context.input(3)));
  MUSTER_RETURN_IF_ERROR(ExpectIndicesBelow(sources, images.dim(0)));
  const Tensor& boxes = context.input(1);
  MUSTER_RETURN_IF_ERROR(ExpectDType(boxes, DType::kFloat32, "the boxes"));
  if (boxes.shape() != Shape{std::ssize(sources), 4} && !(sources.empty() && boxes.size() == 0)) {
    return InvalidArgument("boxes of shape ", boxes.shape(), " do not fit ", sources.size(),
                           " indices");
  }
  const auto locate = [&](int64_t crop, Point p) {
    const float* const box = boxes.data<float>() + 4 * crop;
    const Point at = {AlongCrop(p.y, size[0], box[0], box[2], images.dim(1)),
                      AlongCrop(p.x, size[1], box[1], box[3], images.dim(2))};
    return at.y < 0 || at.x < 0 ? kOutside : at;
  };
  const Sampler sampler = {images, bilinear, background};
  const auto source = [&](int64_t crop) { return sources[crop]; };
  MUSTER_ASSIGN_OR_RETURN(Tensor out, sampler.Warp(std::ssize(sources), size, source, locate));
  return SetResult(context, Cast(std::move(out), DType::kFloat32));
}

absl::StatusOr<Kernel> MakeCropAndResize(NodeInfo& node) {
  const auto method = node.Get<std::string>("method", "bilinear");
  if (method != "bilinear" && method != "nearest") {
    return InvalidArgument("unknown method ", Quote(method));
  }
  return [bilinear = method == "bilinear", background = node.Get("extrapolation_value", 0.0F)](
             KernelContext& context) { return CropAndResize(context, bilinear, background); };
}

}  // namespace

void AddWarpingOps(OpTable& ops) {
  ops.Add("ImageProjectiveTransformV3",
          "images, transforms, output_shape, fill_value -> transformed_images", MakeProjection);
  ops.Add("CropAndResize", "image, boxes, box_ind, crop_size -> crops", MakeCropAndResize);
}

}  // namespace muster::internal
