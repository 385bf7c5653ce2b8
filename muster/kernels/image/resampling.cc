// Resizing with a filter that is applied to one axis after the other. Bilinear and
// nearest-neighbour resizing are in nn/resize.cc.
#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numbers>
#include <string>
#include <utility>
#include <vector>

#include "muster/kernels/array/sizes.h"
#include "muster/kernels/image/image_ops.h"
#include "muster/kernels/support/arguments.h"
#include "muster/kernels/support/cast.h"

namespace muster::internal {
namespace {

// One original position's share in a resized one.
struct Tap {
  int64_t source;
  float weight;
};
using Taps = std::vector<Tap>;

// A position along axis 1 or 2 of the resized images.
struct Place {
  int axis;
  int64_t original;
  int64_t resized;
  float position;

  int64_t Clamp(float index) const {
    return std::min(static_cast<int64_t>(std::clamp(index, 0.0F, static_cast<float>(original))),
                    original - 1);
  }

  float Scale(bool align_corners) const {
    const int64_t ends = align_corners && resized > 1 ? 1 : 0;
    return static_cast<float>(original - ends) / static_cast<float>(resized - ends);
  }
};
using Filter = std::function<Taps(const Place&)>;

Taps Normalized(Taps taps) {
  float total = 0;
  for (const Tap& tap : taps) total += tap.weight;
  if (std::abs(total) < 1000 * std::numeric_limits<float>::min()) return {};
  for (Tap& tap : taps) tap.weight /= total;
  return taps;
}

// Keys's cubic, whose slope at 1 is `a`.
float Cubic(float a, float x) {
  if (x <= 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
  return x < 2 ? a * (((x - 5) * x + 8) * x - 4) : 0;
}

Taps BicubicTaps(const Place& place, bool align_corners, bool half_pixel_centers) {
  constexpr float kSteps = 1024;  // TensorFlow reads its weights from a table of as many.
  const float half = half_pixel_centers ? 0.5F : 0;
  const float center = (place.position + half) * place.Scale(align_corners) - half;
  const float below = std::floor(center);
  const float fraction = std::rint((center - below) * kSteps) / kSteps;
  Taps taps;
  for (const float offset : {-1.0F, 0.0F, 1.0F, 2.0F}) {
    const int64_t source = place.Clamp(below + offset);
    if (half_pixel_centers && static_cast<float>(source) != below + offset) continue;
    taps.push_back(
        {source, Cubic(half_pixel_centers ? -0.5F : -0.75F, std::abs(offset - fraction))});
  }
  return Normalized(std::move(taps));
}

Taps AreaTaps(const Place& place, bool align_corners) {
  const float scale = place.Scale(align_corners);
  const float start = place.position * scale;
  const float end = (place.position + 1) * scale;
  Taps taps;
  for (auto i = static_cast<int64_t>(start); static_cast<float>(i) < end; ++i) {
    const auto edge = static_cast<float>(i);
    taps.push_back({place.Clamp(edge), (std::min(edge + 1, end) - std::max(edge, start)) / scale});
  }
  return taps;
}

// A weight for each distance up to the radius.
struct Profile {
  float radius;
  float (*weight)(float distance);
};

template <int kRadius>
float Lanczos(float x) {
  const float angle = std::numbers::pi_v<float> * x;
  if (x > kRadius) return 0;
  return x <= 1e-3F ? 1 : kRadius * std::sin(angle) * std::sin(angle / kRadius) / (angle * angle);
}

float Box(float x) {
  if (x == 0.5F) return 0.5F;
  return x < 0.5F ? 1 : 0;
}

// Mitchell and Netravali's cubic, with both parameters a third.
float Mitchell(float x) {
  if (x < 1) return ((21 * x - 36) * x * x + 16) / 18;
  return x < 2 ? (((36 - 7 * x) * x - 60) * x + 32) / 18 : 0;
}

absl::StatusOr<Profile> FindProfile(std::string_view name) {
  if (name == "lanczos1") return Profile{1, Lanczos<1>};
  if (name == "lanczos3") return Profile{3, Lanczos<3>};
  if (name == "lanczos5") return Profile{5, Lanczos<5>};
  if (name == "gaussian") {
    return Profile{1.5F, [](float x) { return x < 1.5F ? std::exp(-2 * x * x) : 0; }};
  }
  if (name == "box") return Profile{1, Box};
  if (name == "triangle") return Profile{1, [](float x) { return std::max(1 - x, 0.0F); }};
  if (name == "keyscubic") return Profile{2, [](float x) { return Cubic(-0.5F, x); }};
  if (name == "mitchellcubic") return Profile{2, Mitchell};
  return InvalidArgument("unknown kernel_type ", Quote(name));
}

Taps ProfileTaps(const Place& place, Profile profile, bool antialias, float scale, float shift) {
  const float step = 1 / scale;
  const float center = (place.position + 0.5F) * step - shift * step;
  if (!(center >= 0 && center <= static_cast<float>(place.original))) return {};
  const float stretch = antialias ? std::max(step, 1.0F) : 1;
  const float reach = profile.radius * stretch;
  const int64_t last = place.Clamp(std::floor(center + reach - 0.5F));
  Taps taps;
  for (int64_t i = place.Clamp(std::ceil(center - reach - 0.5F)); i <= last; ++i) {
    const float distance = std::abs(static_cast<float>(i) + 0.5F - center);
    taps.push_back({i, profile.weight(distance * (1 / stretch))});
  }
  return Normalized(std::move(taps));
}

// Gives `x` this size along an axis. If `gradient`, `x` has the resized size, and each of its
// elements flows back along its taps.
absl::StatusOr<Tensor> ResampleAxis(KernelContext& context, const Tensor& x, int axis, int64_t size,
                                    const Filter& filter, bool gradient) {
  Shape shape = x.shape();
  shape[axis] = size;
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Zeros(DType::kFloat32, std::move(shape)));
  const int64_t outer = CountOf(x.shape(), 0, axis);
  const int64_t inner = CountFrom(x.shape(), axis + 1);
  Place place = {axis, gradient ? size : x.dim(axis), gradient ? x.dim(axis) : size};
  for (int64_t position = 0; position < place.resized && outer > 0; ++position) {
    MUSTER_RETURN_IF_ERROR(context.CheckCancelled());
    place.position = static_cast<float>(position);
    for (const auto [source, weight] : filter(place)) {
      for (int64_t o = 0; o < outer; ++o) {
        const float* const from =
            x.data<float>() + (o * x.dim(axis) + (gradient ? position : source)) * inner;
        float* const to =
            out.mutable_data<float>() + (o * size + (gradient ? source : position)) * inner;
        for (int64_t i = 0; i < inner; ++i) to[i] += weight * from[i];
      }
    }
  }
  return out;
}

// Input 1 is the new size or, for a gradient, the original images.
absl::Status Resample(KernelContext& context, bool gradient, const Filter& filter) {
  MUSTER_ASSIGN_OR_RETURN(Tensor x, ReadImages(context.input(0), DType::kFloat32));
  Shape size;
  if (gradient) {
    MUSTER_ASSIGN_OR_RETURN(const Tensor original, ReadImages(context.input(1), DType::kFloat32));
    size = original.shape().Axes(1, 3);
  } else {
    MUSTER_ASSIGN_OR_RETURN(size, ReadImageSize(context.input(1)));
  }
  for (const int axis : {1, 2}) {
    MUSTER_ASSIGN_OR_RETURN(x, ResampleAxis(context, x, axis, size[axis - 1], filter, gradient));
  }
  return SetResult(context,
                   Cast(std::move(x), gradient ? context.input(1).dtype() : DType::kFloat32));
}

absl::StatusOr<Kernel> MakeResize(NodeInfo& node) {
  const bool align_corners = node.Get("align_corners", false);
  const bool half_pixel_centers = node.Get("half_pixel_centers", false);
  if (align_corners && half_pixel_centers) {
    return InvalidArgument("align_corners and half_pixel_centers cannot both be set");
  }
  const Filter filter = [=, area = node.op() == "ResizeArea"](const Place& place) {
    return area ? AreaTaps(place, align_corners)
                : BicubicTaps(place, align_corners, half_pixel_centers);
  };
  return [filter, gradient = node.op().ends_with("Grad")](KernelContext& context) {
    return Resample(context, gradient, filter);
  };
}

absl::StatusOr<const float*> ReadPair(const Tensor& pair, std::string_view what) {
  if (pair.dtype() == DType::kFloat32 && pair.shape() == Shape{2}) return pair.data<float>();
  return InvalidArgument(what, " must be float32[2], but is ", pair.TypeString());
}

absl::StatusOr<Kernel> MakeScaleAndTranslate(NodeInfo& node) {
  MUSTER_ASSIGN_OR_RETURN(const Profile profile,
                          FindProfile(node.Get<std::string>("kernel_type", "lanczos3")));
  return [profile, antialias = node.Get("antialias", true),
          gradient = node.op().ends_with("Grad")](KernelContext& context) {
    MUSTER_ASSIGN_OR_RETURN(const float* const scale, ReadPair(context.input(2), "the scale"));
    MUSTER_ASSIGN_OR_RETURN(const float* const shift,
                            ReadPair(context.input(3), "the translation"));
    if (!(scale[0] > 0 && scale[1] > 0)) {
      return InvalidArgument("the scale must be positive, but is ", context.input(2));
    }
    return Resample(context, gradient, [&](const Place& place) {
      return ProfileTaps(place, profile, antialias, scale[place.axis - 1], shift[place.axis - 1]);
    });
  };
}

}  // namespace

void AddResamplingOps(OpTable& ops) {
  ops.Add("ResizeArea", "images, size -> resized_images", MakeResize,
          {.shape_inputs = {1}, .expands = true});
  ops.Add("ResizeBicubic", "images, size -> resized_images", MakeResize,
          {.shape_inputs = {1}, .expands = true});
  ops.Add("ResizeBicubicGrad", "grads, original_image -> output", MakeResize, {.expands = true});
  ops.Add("ScaleAndTranslate", "images, size, scale, translation -> resized_images",
          MakeScaleAndTranslate, {.shape_inputs = {1}, .expands = true});
  ops.Add("ScaleAndTranslateGrad", "grads, original_image, scale, translation -> output",
          MakeScaleAndTranslate);
}

}  // namespace muster::internal
