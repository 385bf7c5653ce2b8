// Ops that read each pixel of their result from some point of an image.
#include <algorithm>
#include <array>
#include <cmath>
#include <string>
#include <utility>

#include "muster/kernels/array/sizes.h"
#include "muster/kernels/image/image_ops.h"
#include "muster/kernels/support/arguments.h"
#include "muster/kernels/support/cast.h"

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

// Boxes in images of some shape.
struct Crops {
  // The boxes are input `first`, and the indices of their images the next.
  static absl::StatusOr<Crops> Read(const KernelContext& context, int first, const Shape& images,
                                    Shape size) {
    MUSTER_ASSIGN_OR_RETURN(Integers sources, ReadIntegers(context.input(first + 1), "box_ind"));
    MUSTER_RETURN_IF_ERROR(ExpectIndicesBelow(sources, images[0]));
    const Tensor& boxes = context.input(first);
    MUSTER_RETURN_IF_ERROR(ExpectDType(boxes, DType::kFloat32, "the boxes"));
    if (boxes.shape() != Shape{std::ssize(sources), 4} && !(sources.empty() && boxes.size() == 0)) {
      return InvalidArgument("boxes of shape ", boxes.shape(), " do not fit ", sources.size(),
                             " indices");
    }
    return Crops{boxes, std::move(sources), images, std::move(size)};
  }

  // The same, with the size that the crops' gradient in input 0 has.
  static absl::StatusOr<Crops> ReadForGradient(const KernelContext& context, int first,
                                               const Shape& images) {
    const Tensor& gradient = context.input(0);
    if (gradient.dtype() != DType::kFloat32 || gradient.rank() != 4 || images.rank() != 4 ||
        std::min({gradient.dim(1), gradient.dim(2), images[1], images[2]}) == 0 ||
        gradient.dim(0) != context.input(first + 1).size() || gradient.dim(3) != images[3]) {
      return InvalidArgument("the gradient ", gradient.TypeString(),
                             " does not fit the boxes, in images of shape ", images);
    }
    return Read(context, first, images, gradient.shape().Axes(1, 3));
  }

  Point Locate(int64_t crop, Point p) const {
    const float* const box = boxes.data<float>() + 4 * crop;
    const Point at = {AlongCrop(p.y, size[0], box[0], box[2], images[1]),
                      AlongCrop(p.x, size[1], box[1], box[3], images[2])};
    return at.y < 0 || at.x < 0 ? kOutside : at;
  }

  // An element of a crop, and the four of an image that it blends.
  struct Blend {
    int64_t crop;
    Point in_crop;
    std::array<int64_t, 4> corners;  // Offsets, row by row.
    Point share;                     // Of the lower and of the right corners.
    float gradient;
  };

  // Leaves out the elements that lie outside their image.
  void ForEachBlend(const Tensor& gradient, absl::FunctionRef<void(const Blend&)> visit) const {
    for (int64_t first = 0, pixel = 0; first < gradient.size(); first += images[3], ++pixel) {
      const int64_t line = pixel / size[1];
      const int64_t crop = line / size[0];
      const Point p = {static_cast<float>(line % size[0]), static_cast<float>(pixel % size[1])};
      const Point at = Locate(crop, p);
      if (at.y < 0) continue;
      const auto offset = [&](float y, float x) {
        const int64_t row =
            sources[crop] * images[1] + std::min(static_cast<int64_t>(y), images[1] - 1);
        return (row * images[2] + std::min(static_cast<int64_t>(x), images[2] - 1)) * images[3];
      };
      const Point low = {std::floor(at.y), std::floor(at.x)};
      const Point high = {std::ceil(at.y), std::ceil(at.x)};
      Blend blend = {crop,
                     p,
                     {offset(low.y, low.x), offset(low.y, high.x), offset(high.y, low.x),
                      offset(high.y, high.x)},
                     {at.y - low.y, at.x - low.x}};
      for (int64_t c = 0; c < images[3]; ++c) {
        blend.gradient = gradient.data<float>()[first + c];
        visit(blend);
        for (int64_t& corner : blend.corners) ++corner;
      }
    }
  }

  Tensor boxes;
  Integers sources;
  Shape images;
  Shape size;
};

absl::Status CropAndResize(KernelContext& context, bool bilinear, float background) {
  MUSTER_ASSIGN_OR_RETURN(const Tensor images, ReadImages(context.input(0), DType::kFloat64));
  MUSTER_ASSIGN_OR_RETURN(const Shape size, ReadImageSize(context.input(3)));
  MUSTER_ASSIGN_OR_RETURN(const Crops crops, Crops::Read(context, 1, images.shape(), size));
  const Sampler sampler = {images, bilinear, background};
  const auto source = [&](int64_t crop) { return crops.sources[crop]; };
  const auto locate = [&](int64_t crop, Point p) { return crops.Locate(crop, p); };
  MUSTER_ASSIGN_OR_RETURN(Tensor out,
                          sampler.Warp(std::ssize(crops.sources), size, source, locate));
  return SetResult(context, Cast(std::move(out), DType::kFloat32));
}

absl::Status CropGradientOfImages(KernelContext& context, bool bilinear, DType dtype) {
  MUSTER_ASSIGN_OR_RETURN(const Shape shape, ReadShape(context.input(3), "image_size"));
  MUSTER_ASSIGN_OR_RETURN(const Crops crops, Crops::ReadForGradient(context, 1, shape));
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Zeros(DType::kFloat32, shape));
  auto* const sums = out.mutable_data<float>();
  crops.ForEachBlend(context.input(0), [&](const Crops::Blend& blend) {
    const auto [down, right] = blend.share;
    if (!bilinear) {
      sums[blend.corners[(down < 0.5F ? 0 : 2) + (right < 0.5F ? 0 : 1)]] += blend.gradient;
      return;
    }
    for (int i = 0; i < 4; ++i) {
      sums[blend.corners[i]] +=
          blend.gradient * (i < 2 ? 1 - down : down) * (i % 2 == 0 ? 1 - right : right);
    }
  });
  return SetResult(context, Cast(std::move(out), dtype));
}

absl::Status CropGradientOfBoxes(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const Tensor images, ReadImages(context.input(1), DType::kFloat32));
  MUSTER_ASSIGN_OR_RETURN(const Crops crops, Crops::ReadForGradient(context, 2, images.shape()));
  MUSTER_ASSIGN_OR_RETURN(Tensor out,
                          Tensor::Zeros(DType::kFloat32, {std::ssize(crops.sources), 4}));
  crops.ForEachBlend(context.input(0), [&](const Crops::Blend& blend) {
    const auto step = [&](int from, int to) {
      return images.data<float>()[blend.corners[to]] - images.data<float>()[blend.corners[from]];
    };
    // A position moves with each end of its box, by how near it is to that end.
    const auto add = [&](int axis, float position, float slope) {
      const auto span = static_cast<float>(crops.size[axis] - 1);
      const float far = span > 0 ? position / span : 0.5F;
      const float moved = blend.gradient * slope * static_cast<float>(images.dim(axis + 1) - 1);
      float* const ends = out.mutable_data<float>() + 4 * blend.crop + axis;
      ends[0] += moved * (1 - far);
      ends[2] += moved * far;
    };
    const auto [down, right] = blend.share;
    add(0, blend.in_crop.y, (1 - right) * step(0, 2) + right * step(1, 3));
    add(1, blend.in_crop.x, (1 - down) * step(0, 1) + down * step(2, 3));
  });
  return SetResult(context, std::move(out));
}

absl::StatusOr<Kernel> MakeCropAndResize(NodeInfo& node) {
  const auto method = node.Get<std::string>("method", "bilinear");
  if (method != "bilinear" && method != "nearest") {
    return InvalidArgument("unknown method ", Quote(method));
  }
  const bool bilinear = method == "bilinear";
  if (node.op() == "CropAndResizeGradImage") {
    return [bilinear, dtype = node.Get<DType>("T")](KernelContext& context) {
      return CropGradientOfImages(context, bilinear, dtype);
    };
  }
  return [bilinear, background = node.Get("extrapolation_value", 0.0F)](KernelContext& context) {
    return CropAndResize(context, bilinear, background);
  };
}

}  // namespace

void AddWarpingOps(OpTable& ops) {
  ops.Add("ImageProjectiveTransformV3",
          "images, transforms, output_shape, fill_value -> transformed_images", MakeProjection,
          {.shape_inputs = {2}, .expands = true});
  ops.Add("CropAndResize", "image, boxes, box_ind, crop_size -> crops", MakeCropAndResize,
          {.shape_inputs = {3}, .expands = true});
  ops.Add("CropAndResizeGradImage", "grads, boxes, box_ind, image_size -> output",
          MakeCropAndResize, {.shape_inputs = {3}, .expands = true});
  ops.Add("CropAndResizeGradBoxes", "grads, image, boxes, box_ind -> output", CropGradientOfBoxes,
          {.expands = true});
}

}  // namespace muster::internal
