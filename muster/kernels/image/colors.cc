// Ops that change the colours of images.
#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "absl/functional/function_ref.h"
#include "muster/kernels/image/image_ops.h"
#include "muster/kernels/math/elementwise.h"
#include "muster/kernels/support/arguments.h"

namespace muster::internal {
namespace {

using Pixel = std::array<double, 3>;

// A colour as a place on the hue circle, and its largest channel and how far below that its least
// is.
struct Tone {
  static Tone Of(const Pixel& rgb) {
    const auto [red, green, blue] = rgb;
    const auto [least, value] = std::ranges::minmax(rgb);
    const double chroma = value - least;
    if (!(chroma > 0)) return {0, chroma, value};
    double sixths = (red - green) / chroma + 4;
    if (green == value) sixths = (blue - red) / chroma + 2;
    if (red == value) sixths = (green - blue) / chroma;
    return {sixths < 0 ? sixths / 6 + 1 : sixths / 6, chroma, value};
  }

  double saturation() const { return value > 0 ? chroma / value : 0; }

  Pixel ToRgb() const {
    const auto channel = [&](double share) {
      return value - chroma * (1 - std::clamp(share, 0.0, 1.0));
    };
    const double sixths = 6 * hue;
    return {channel(std::abs(sixths - 3) - 1), channel(2 - std::abs(sixths - 2)),
            channel(2 - std::abs(sixths - 4))};
  }

  double hue;  // From 0 to 1.
  double chroma;
  double value;
};

// Input 0, as float64 that may be written.
absl::StatusOr<Tensor> CopyOfImages(const KernelContext& context, int min_rank) {
  const Tensor& images = context.input(0);
  if (!IsFloating(images.dtype())) return UnsupportedDType(images.dtype());
  MUSTER_RETURN_IF_ERROR(ExpectMinRank(images, min_rank, "the images"));
  MUSTER_ASSIGN_OR_RETURN(Tensor copy, Cast(images, DType::kFloat64));
  copy.MakeUnique();
  return copy;
}

absl::Status MapPixels(KernelContext& context, int min_rank,
                       absl::FunctionRef<Pixel(const Pixel&)> change) {
  MUSTER_ASSIGN_OR_RETURN(Tensor images, CopyOfImages(context, min_rank));
  if (images.shape().back() != 3) {
    return InvalidArgument("the images must have 3 channels, but have shape ", images.shape());
  }
  for (int64_t i = 0; i < images.size(); i += 3) {
    double* const pixel = images.mutable_data<double>() + i;
    std::ranges::copy(change({pixel[0], pixel[1], pixel[2]}), pixel);
  }
  return SetResult(context, Cast(std::move(images), context.input(0).dtype()));
}

absl::Status RgbToHsv(KernelContext& context) {
  return MapPixels(context, 1, [](const Pixel& rgb) {
    const Tone tone = Tone::Of(rgb);
    return Pixel{tone.hue, tone.saturation(), tone.value};
  });
}

absl::Status HsvToRgb(KernelContext& context) {
  return MapPixels(context, 1,
                   [](const Pixel& hsv) { return Tone{hsv[0], hsv[1] * hsv[2], hsv[2]}.ToRgb(); });
}

absl::Status AdjustHue(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const float delta, ReadScalar<float>(context.input(1), "delta"));
  return MapPixels(context, 3, [&](const Pixel& rgb) {
    Tone tone = Tone::Of(rgb);
    tone.hue += delta - std::floor(tone.hue + delta);
    return tone.ToRgb();
  });
}

absl::Status AdjustSaturation(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const float scale, ReadScalar<float>(context.input(1), "scale"));
  return MapPixels(context, 3, [&](const Pixel& rgb) {
    Tone tone = Tone::Of(rgb);
    tone.chroma = std::clamp(tone.saturation() * scale, 0.0, 1.0) * tone.value;
    return tone.ToRgb();
  });
}

absl::Status AdjustContrast(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const float factor, ReadScalar<float>(context.input(1), "the factor"));
  MUSTER_ASSIGN_OR_RETURN(Tensor images, CopyOfImages(context, 3));
  const int64_t channels = images.shape().back();
  const int64_t pixels = images.dim(images.rank() - 3) * images.dim(images.rank() - 2);
  for (int64_t image = 0; image < images.size(); image += pixels * channels) {
    for (int64_t channel = 0; channel < channels; ++channel) {
      double* const x = images.mutable_data<double>() + image + channel;
      double sum = 0;
      for (int64_t i = 0; i < pixels; ++i) sum += x[i * channels];
      const double mean = sum / static_cast<double>(pixels);
      for (int64_t i = 0; i < pixels; ++i)
        x[i * channels] = mean + (x[i * channels] - mean) * factor;
    }
  }
  return SetResult(context, Cast(std::move(images), context.input(0).dtype()));
}

}  // namespace

void AddColorOps(OpTable& ops) {
  ops.Add("RGBToHSV", "images -> output", RgbToHsv);
  ops.Add("HSVToRGB", "images -> output", HsvToRgb);
  ops.Add("AdjustHue", "images, delta -> output", AdjustHue);
  ops.Add("AdjustSaturation", "images, scale -> output", AdjustSaturation);
  ops.Add("AdjustContrastv2", "images, contrast_factor -> output", AdjustContrast);
}

}  // namespace muster::internal
