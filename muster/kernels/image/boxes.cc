// Ops on bounding boxes: random crops that keep some of one, and choosing among those that overlap.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <optional>
#include <vector>

#include "muster/engine/support/kernel_access.h"
#include "muster/kernels/image/image_ops.h"
#include "muster/kernels/random/streams.h"
#include "muster/kernels/sparse/sparse_tensor.h"
#include "muster/kernels/support/cast.h"

namespace muster::internal {
namespace {

struct Box {
  float Area() const { return (bottom - top) * (right - left); }
  float Overlap(const Box& other) const {
    return std::max(std::min(bottom, other.bottom) - std::max(top, other.top), 0.0F) *
           std::max(std::min(right, other.right) - std::max(left, other.left), 0.0F);
  }

  float top;
  float left;
  float bottom;
  float right;
};

// Sizes are whole numbers, and arithmetic is in float32, so that a seed gives TensorFlow's crop.
struct Cropper {
  // One try at a crop of this ratio of width to height.
  std::optional<Box> Propose(const Box& image, float ratio, Philox& stream) const {
    const auto below = [&](float limit) {
      return limit >= 1 ? static_cast<float>(stream.NextWord() % static_cast<uint32_t>(limit)) : 0;
    };
    const auto width_of = [&](float height) { return std::rint(height * ratio); };
    const auto area_of = [&](float height) { return height * width_of(height); };
    const float least = areas[0] * image.right * image.bottom;
    const float most = areas[1] * image.right * image.bottom;

    float tallest = std::rint(std::sqrt(most / ratio));
    if (width_of(tallest) > image.right)
      tallest = static_cast<float>(std::floor((image.right + 0.5 - 1e-7) / ratio));
    if (width_of(tallest) > image.right) --tallest;
    tallest = std::min(tallest, image.bottom);
    float height = std::min(std::rint(std::sqrt(least / ratio)), tallest);
    if (height < tallest) height += below(tallest - height + 1);
    if (area_of(height) < least) ++height;
    if (area_of(height) > most) --height;

    const float width = width_of(height);
    const bool fits = area_of(height) >= least && area_of(height) <= most && height > 0 &&
                      height <= image.bottom && width > 0 && width <= image.right;
    if (!fits) return std::nullopt;
    const float top = below(image.bottom - height);
    const float left = below(image.right - width);
    return Box{top, left, top + height, left + width};
  }

  absl::StatusOr<std::vector<Box>> ReadObjects(const Tensor& boxes, const Box& image) const {
    if (boxes.dtype() != DType::kFloat32 || boxes.rank() != 3 || boxes.dim(2) != 4) {
      return InvalidArgument("the boxes must be float32[?,?,4], but are ", boxes.TypeString());
    }
    if (!std::ranges::all_of(boxes.values<float>(),
                             [](float share) { return share >= 0 && share <= 1; })) {
      return InvalidArgument("the boxes' coordinates must be from 0 to 1");
    }
    if (boxes.size() == 0 && whole_by_default) return std::vector{image};
    if (boxes.size() == 0)
      return InvalidArgument("there are no boxes, and use_image_if_no_bounding_boxes is not set");
    std::vector<Box> objects;
    for (const float* at = boxes.data<float>(); at != boxes.data<float>() + boxes.size(); at += 4) {
      objects.push_back({std::floor(at[0] * image.bottom), std::floor(at[1] * image.right),
                         std::floor(at[2] * image.bottom), std::floor(at[3] * image.right)});
    }
    return objects;
  }

  absl::StatusOr<Box> Choose(KernelContext& context, const Box& image) const {
    MUSTER_ASSIGN_OR_RETURN(const std::vector<Box> objects, ReadObjects(context.input(1), image));
    MUSTER_ASSIGN_OR_RETURN(const float covered,
                            ReadScalar<float>(context.input(2), "min_object_covered"));
    if (!(covered >= 0))
      return InvalidArgument("min_object_covered must not be negative, but is ", covered);
    MUSTER_ASSIGN_OR_RETURN(Philox stream,
                            context.num_inputs() > 3
                                ? StreamFromSeed(context.input(3))
                                : seeds.NextStream(RunOf(context), /*blocks=*/attempts));
    for (int attempt = 0; attempt < attempts && image.Area() > 0 && areas[0] <= areas[1];
         ++attempt) {
      MUSTER_RETURN_IF_ERROR(context.CheckCancelled());
      const float unit = static_cast<float>(stream.NextWord() & 0x7FFFFF) * 0x1p-23F;
      const std::optional<Box> crop =
          Propose(image, unit * (ratios[1] - ratios[0]) + ratios[0], stream);
      const auto is_kept = [&](const Box& object) {
        return object.Area() >= 1 && crop->Overlap(object) / object.Area() >= covered;
      };
      if (crop && std::ranges::any_of(objects, is_kept)) return *crop;
    }
    return image;
  }

  absl::Status operator()(KernelContext& context) const {
    constexpr int64_t kLongestSide = 1 << 24;
    MUSTER_ASSIGN_OR_RETURN(const Shape size, ReadShape(context.input(0), "image_size"));
    if (size.rank() != 3 || std::max(size[0], size[1]) > kLongestSide) {
      return InvalidArgument(
          "image_size must be a height and width of up to 2^24, and a depth, but is ", size);
    }
    const Box image = {0, 0, static_cast<float>(size[0]), static_cast<float>(size[1])};
    MUSTER_ASSIGN_OR_RETURN(const Box crop, Choose(context, image));
    const auto sizes = [&](float rows, float columns, float depth) {
      return Cast(Tensor::Vector({rows, columns, depth}), context.input(0).dtype());
    };
    const Tensor shares = Tensor::Vector({crop.top / image.bottom, crop.left / image.right,
                                          crop.bottom / image.bottom, crop.right / image.right});
    return SetResults(context, {sizes(crop.top, crop.left, 0),
                                sizes(crop.bottom - crop.top, crop.right - crop.left, -1),
                                shares.Reshaped({1, 1, 4})});
  }

  std::vector<float> ratios;
  std::vector<float> areas;
  int attempts;
  bool whole_by_default;
  NodeSeeds seeds;
};

absl::StatusOr<Kernel> MakeCropper(NodeInfo& node) {
  const Cropper cropper = {node.Get<std::vector<float>>("aspect_ratio_range", {0.75F, 1.33F}),
                           node.Get<std::vector<float>>("area_range", {0.05F, 1.0F}),
                           node.Get("max_attempts", 100),
                           node.Get("use_image_if_no_bounding_boxes", false), NodeSeeds(node)};
  constexpr int kMostAttempts = 1 << 16;
  if (cropper.attempts > kMostAttempts)
    return InvalidArgument("max_attempts may be at most ", kMostAttempts);
  const auto is_range = [](const std::vector<float>& ends, float most) {
    return ends.size() == 2 &&
           std::ranges::all_of(ends, [&](float end) { return end > 0 && end <= most; });
  };
  if (!is_range(cropper.ratios, std::numeric_limits<float>::max()) || !is_range(cropper.areas, 1) ||
      cropper.attempts < 1) {
    return InvalidArgument(
        "aspect_ratio_range, area_range and max_attempts must be positive, and no area above 1");
  }
  return cropper;
}

// Takes boxes in order of their scores, but none that overlaps too much with one already taken.
absl::Status NonMaxSuppression(KernelContext& context) {
  std::array<Tensor, 5> inputs;
  for (const int i : {0, 1, 3, 4}) {
    if (!IsFloating(context.input(i).dtype()))
      return InvalidArgument("expected floats, but got ", context.input(i).TypeString());
    MUSTER_ASSIGN_OR_RETURN(inputs[i], Cast(context.input(i), DType::kFloat32));
  }
  const std::span<const float> scores = inputs[1].values<float>();
  if (inputs[1].rank() != 1 || inputs[0].shape() != Shape{std::ssize(scores), 4}) {
    return InvalidArgument("boxes of shape ", inputs[0].shape(), " do not fit scores of shape ",
                           inputs[1].shape());
  }
  MUSTER_ASSIGN_OR_RETURN(const int most, ReadScalar<int32_t>(context.input(2), "max_output_size"));
  MUSTER_ASSIGN_OR_RETURN(const float most_overlap, ReadScalar<float>(inputs[3], "iou_threshold"));
  MUSTER_ASSIGN_OR_RETURN(const float least_score, ReadScalar<float>(inputs[4], "score_threshold"));
  if (most < 0 || !(most_overlap >= 0 && most_overlap <= 1)) {
    return InvalidArgument(
        "max_output_size must not be negative, and iou_threshold must be from 0 to 1");
  }
  std::vector<std::pair<float, int64_t>> ranked;
  for (int64_t i = 0; i < std::ssize(scores); ++i) {
    if (scores[i] > least_score) ranked.emplace_back(-scores[i], i);
  }
  std::ranges::sort(ranked);
  std::vector<Box> boxes;
  std::vector<int64_t> chosen;
  for (const auto& [score, index] : ranked) {
    if (std::ssize(chosen) == most) break;
    MUSTER_RETURN_IF_ERROR(context.CheckCancelled());
    const float* const at = inputs[0].data<float>() + 4 * index;
    const Box box = {std::min(at[0], at[2]), std::min(at[1], at[3]), std::max(at[0], at[2]),
                     std::max(at[1], at[3])};
    const auto hides = [&](const Box& other) {
      const float overlap = box.Overlap(other);
      return overlap / (box.Area() + other.Area() - overlap) > most_overlap;
    };
    if (std::ranges::any_of(boxes, hides)) continue;
    boxes.push_back(box);
    chosen.push_back(index);
  }
  return SetResult(context, MakeIntegers(DType::kInt32, {std::ssize(chosen)}, chosen));
}

}  // namespace

void AddBoxOps(OpTable& ops) {
  ops.Add("SampleDistortedBoundingBoxV2",
          "image_size, bounding_boxes, min_object_covered -> begin, size, bboxes", MakeCropper,
          OpEffect::kRandom);
  ops.Add("StatelessSampleDistortedBoundingBox",
          "image_size, bounding_boxes, min_object_covered, seed -> begin, size, bboxes",
          MakeCropper);
  ops.Add("NonMaxSuppressionV3",
          "boxes, scores, max_output_size, iou_threshold, score_threshold -> selected_indices",
          NonMaxSuppression, {.shape_from_data = true});
}

}  // namespace muster::internal
