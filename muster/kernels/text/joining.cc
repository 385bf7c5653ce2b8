// Ops that put strings together.
#include <algorithm>
#include <string>
#include <vector>

#include "muster/kernels/array/sizes.h"
#include "muster/kernels/reductions/segments.h"
#include "muster/kernels/sparse/row_splits.h"
#include "muster/kernels/text/strings.h"
#include "muster/kernels/text/text_ops.h"

namespace muster::internal {
namespace {

absl::StatusOr<Tensor> JoinInputs(const KernelContext& context, const std::string& separator) {
  const Tensor* shaped = nullptr;
  for (int i = 0; i < context.num_inputs(); ++i) {
    const Tensor& input = context.input(i);
    MUSTER_RETURN_IF_ERROR(ExpectDType(input, DType::kString, "each input"));
    if (input.rank() == 0) continue;
    if (shaped != nullptr) MUSTER_RETURN_IF_ERROR(ExpectSameShape(*shaped, input));
    shaped = &input;
  }
  MUSTER_ASSIGN_OR_RETURN(
      Tensor out, Tensor::Allocate(DType::kString, shaped != nullptr ? shaped->shape() : Shape()));
  for (int64_t element = 0; element < out.size(); ++element) {
    std::string& joined = out.mutable_data<std::string>()[element];
    for (int i = 0; i < context.num_inputs(); ++i) {
      const Tensor& input = context.input(i);
      if (i > 0) joined += separator;
      joined += input.data<std::string>()[input.rank() == 0 ? 0 : element];
    }
  }
  return out;
}

absl::StatusOr<Kernel> MakeStringJoin(NodeInfo& node) {
  return [separator = node.Get<std::string>("separator", "")](KernelContext& context) {
    return SetResult(context, JoinInputs(context, separator));
  };
}

// Where each combination of indices along `axes` lies, with the first of them varying fastest.
std::vector<int64_t> OffsetsAlong(const Shape& shape, std::span<const int> axes) {
  std::vector<int64_t> offsets = {0};
  for (const int axis : axes) {
    const int64_t stride = *shape.AxesFrom(axis + 1).ElementCount();
    const int64_t inner = std::ssize(offsets);
    offsets.resize(inner * shape[axis]);
    for (int64_t i = inner; i < std::ssize(offsets); ++i) offsets[i] = offsets[i - inner] + stride;
  }
  return offsets;
}

absl::StatusOr<std::vector<int>> ReadDistinctAxes(const Tensor& indices, int rank) {
  MUSTER_ASSIGN_OR_RETURN(const Integers given, ReadIntegers(indices, "reduction_indices"));
  std::vector<int> axes;
  for (const int64_t index : given) {
    MUSTER_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(index, rank));
    if (std::ranges::count(axes, axis) > 0) return InvalidArgument("axis ", axis, " is repeated");
    axes.push_back(axis);
  }
  return axes;
}

absl::StatusOr<Tensor> ReduceJoin(const Tensor& input, const Tensor& indices, bool keep_dims,
                                  const std::string& separator) {
  MUSTER_RETURN_IF_ERROR(ExpectDType(input, DType::kString, "the input"));
  MUSTER_ASSIGN_OR_RETURN(const std::vector<int> reduced, ReadDistinctAxes(indices, input.rank()));
  Shape shape;
  std::vector<int> kept;
  for (int axis = 0; axis < input.rank(); ++axis) {
    const bool is_kept = std::ranges::count(reduced, axis) == 0;
    if (is_kept) kept.insert(kept.begin(), axis);
    if (is_kept || keep_dims) shape.push_back(is_kept ? input.dim(axis) : 1);
  }
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(DType::kString, std::move(shape)));
  if (input.size() == 0) return out;
  const std::vector<int64_t> parts = OffsetsAlong(input.shape(), reduced);
  auto* joined = out.mutable_data<std::string>();
  for (const int64_t first : OffsetsAlong(input.shape(), kept)) {
    for (size_t i = 0; i < parts.size(); ++i) {
      if (i > 0) *joined += separator;
      *joined += input.data<std::string>()[first + parts[i]];
    }
    ++joined;
  }
  return out;
}

absl::StatusOr<Kernel> MakeReduceJoin(NodeInfo& node) {
  return [keep_dims = node.Get("keep_dims", false),
          separator = node.Get<std::string>("separator", "")](KernelContext& context) {
    return SetResult(context, ReduceJoin(context.input(0), context.input(1), keep_dims, separator));
  };
}

absl::StatusOr<Tensor> JoinSegments(const KernelContext& context, const std::string& separator) {
  const Tensor& input = context.input(0);
  MUSTER_RETURN_IF_ERROR(ExpectDType(input, DType::kString, "the input"));
  MUSTER_ASSIGN_OR_RETURN(const Tensor ids, ToInt64(context.input(1), "the segment ids"));
  MUSTER_ASSIGN_OR_RETURN(const int64_t count, ReadCount(context.input(2), "num_segments"));
  MUSTER_RETURN_IF_ERROR(ExpectIndicesBelow(ids.values<int64_t>(), count));
  if (ids.rank() > input.rank() || input.shape().Axes(0, ids.rank()) != ids.shape()) {
    return InvalidArgument("segment ids of shape ", ids.shape(), " do not fit ", input.shape());
  }
  const Shape row = input.shape().AxesFrom(ids.rank());
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(DType::kString, row.WithLeading(count)));
  const int64_t width = *row.ElementCount();
  for (int64_t i = 0; i < input.size(); ++i) {
    const int64_t segment = ids.data<int64_t>()[i / width];
    std::string& joined = out.mutable_data<std::string>()[segment * width + i % width];
    if (!joined.empty()) joined += separator;
    joined += input.data<std::string>()[i];
  }
  return out;
}

absl::StatusOr<Kernel> MakeSegmentJoin(NodeInfo& node) {
  return [separator = node.Get<std::string>("separator", "")](KernelContext& context) {
    return SetResult(context, JoinSegments(context, separator));
  };
}

struct NGrams {
  // Of an n-gram, and of the padding. Padding makes text from nothing, in the square of its width.
  static constexpr int64_t kMaxWidth = 4096;

  // Appends each run of `width` tokens, after putting `padding` pads on either side of them.
  void AppendWindows(std::span<const std::string> tokens, int64_t width, int64_t padding,
                     std::vector<std::string>& out) const {
    const int64_t count = std::ssize(tokens);
    for (int64_t first = -padding; first + width <= count + padding; ++first) {
      std::string& gram = out.emplace_back();
      for (int64_t i = first; i < first + width; ++i) {
        if (i > first) gram += separator;
        gram += i < 0 ? left_pad : i < count ? tokens[i] : right_pad;
      }
    }
  }

  absl::Status AppendRow(std::span<const std::string> tokens, std::vector<std::string>& out) const {
    const size_t before = out.size();
    for (const int64_t width : widths) {
      AppendWindows(tokens, width, pad_width < 0 ? width - 1 : std::min(pad_width, width - 1), out);
    }
    if (!preserve_short || tokens.empty() || out.size() > before) return absl::OkStatus();
    if (pad_width < 0) return InvalidArgument("a short sequence needs a pad_width of 0 or more");
    AppendWindows(tokens, std::ssize(tokens) + 2 * pad_width, pad_width, out);
    return absl::OkStatus();
  }

  absl::Status operator()(KernelContext& context) const {
    const Tensor& data = context.input(0);
    const Tensor& splits = context.input(1);
    MUSTER_RETURN_IF_ERROR(ExpectDType(data, DType::kString, "data"));
    MUSTER_ASSIGN_OR_RETURN(const Tensor wide_splits, ReadSplits(splits, data.size()));
    const auto rows = wide_splits.values<int64_t>();
    std::vector<std::string> grams;
    Integers bounds(rows.size());
    // TensorFlow pads an empty row only if another has tokens.
    for (size_t row = 1; row < rows.size() && data.size() > 0; ++row) {
      MUSTER_RETURN_IF_ERROR(context.CheckCancelled());
      MUSTER_RETURN_IF_ERROR(AppendRow(
          data.values<std::string>().subspan(rows[row - 1], rows[row] - rows[row - 1]), grams));
      bounds[row] = std::ssize(grams);
    }
    MUSTER_RETURN_IF_ERROR(SetOutput(context, 0, StringVector(std::move(grams))));
    return SetOutput(context, 1, MakeIntegers(splits.dtype(), splits.shape(), bounds));
  }

  std::string separator;
  std::vector<int64_t> widths;
  std::string left_pad;
  std::string right_pad;
  int64_t pad_width;
  bool preserve_short;
};

absl::StatusOr<Kernel> MakeNGrams(NodeInfo& node) {
  NGrams grams = {.separator = node.Get<std::string>("separator"),
                  .widths = node.Get<std::vector<int64_t>>("ngram_widths"),
                  .left_pad = node.Get<std::string>("left_pad"),
                  .right_pad = node.Get<std::string>("right_pad"),
                  .pad_width = node.Get<int64_t>("pad_width"),
                  .preserve_short = node.Get<bool>("preserve_short_sequences")};
  for (const int64_t width : grams.widths) {
    if (width < 1 || width > NGrams::kMaxWidth) {
      return InvalidArgument("an n-gram's width must be from 1 to ", NGrams::kMaxWidth, ", but is ",
                             width);
    }
  }
  if (grams.pad_width > NGrams::kMaxWidth) {
    return InvalidArgument("pad_width is ", grams.pad_width, "; the limit is ", NGrams::kMaxWidth);
  }
  return grams;
}

}  // namespace

void AddJoiningOps(OpTable& ops) {
  ops.Add("StringJoin", "inputs*N -> output", MakeStringJoin, {.elementwise = true});
  ops.Add("ReduceJoin", "inputs, reduction_indices -> output", MakeReduceJoin,
          {.shape_inputs = {1}});
  ops.Add("UnsortedSegmentJoin", "inputs, segment_ids, num_segments -> output", MakeSegmentJoin,
          {.shape_inputs = {2}, .expands = true});
  ops.Add("StringNGrams", "data, data_splits -> ngrams, ngrams_splits", MakeNGrams,
          {.shape_from_data = true});
}

}  // namespace muster::internal
