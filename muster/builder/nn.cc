#include "muster/builder/nn.h"

#include <numbers>

#include "muster/builder/array.h"
#include "muster/builder/internal/operands.h"
#include "muster/builder/math.h"

namespace muster {
namespace {

using internal::CannotCombine;
using internal::Emit;
using internal::kFloatingDType;
using internal::MatchOperands;
using internal::RankOf;
using internal::SizeAt;

constexpr int64_t kUnknown = PartialShape::kUnknown;

Expr Activation(std::string_view op, const Expr& x, const Attrs& attrs = {}) {
  return internal::EmitUnary(op, op, x, kFloatingDType, attrs);
}

Expr AlongLastAxis(std::string_view op, const Expr& logits) {
  MUSTER_RETURN_IF_ERROR(internal::CheckRanked(op, logits, kFloatingDType));
  MUSTER_RETURN_IF_ERROR(internal::ResolveAxis(op, logits, -1, RankOf(logits)).status());
  return Activation(op, logits);
}

// Losses do not broadcast, which would hide a mistake such as [?,1] against [?].
absl::Status CheckLossOperands(std::string_view op, const Expr& a, const Expr& b) {
  MUSTER_RETURN_IF_ERROR(MatchOperands(op, a, b, kFloatingDType).status());
  return a.shape().Merge(b.shape()) ? absl::OkStatus()
                                    : CannotCombine(op, a, b, "the shapes differ");
}

std::vector<int> PerImageAxis(Extent extent) { return {1, extent.height, extent.width, 1}; }

Attrs WindowAttrs(const Expr& images, Extent stride, Padding padding) {
  return {{"T", images.dtype()},
          {"strides", PerImageAxis(stride)},
          {"padding", padding == Padding::kSame ? "SAME" : "VALID"},
          {"data_format", "NHWC"}};
}

// The type of what sliding a window, which is [height,width], over the images gives.
absl::StatusOr<Type> SlideWindow(std::string_view op, const Expr& images, const Shape& window,
                                 Extent stride, Padding padding, int64_t channels) {
  const Shape steps{stride.height, stride.width};
  Shape sizes{SizeAt(images, 0), kUnknown, kUnknown, channels};
  for (int axis = 0; axis < 2; ++axis) {
    const int64_t size = SizeAt(images, axis + 1);
    const int64_t lost = padding == Padding::kSame ? 0 : window[axis] - 1;
    if (steps[axis] < 1 || window[axis] < 1 || (size != kUnknown && size <= lost)) {
      return InvalidArgument(op, ": a window of ", window, " with strides ", steps,
                             " does not fit ", images.type());
    }
    if (size != kUnknown) sizes[axis + 1] = (size - lost - 1) / steps[axis] + 1;
  }
  return Type::Tensor(images.dtype(), sizes);
}

Expr Convolve(std::string_view name, bool depthwise, const Expr& images, const Expr& filter,
              Extent stride, Padding padding) {
  MUSTER_RETURN_IF_ERROR(MatchOperands(name, images, filter, kFloatingDType).status());
  if (RankOf(images) != 4 || RankOf(filter) != 4 || !filter.shape().fully_known()) {
    return CannotCombine(name, images, filter, "each needs four axes, and the filter known sizes");
  }
  if (!internal::MergeSizes(SizeAt(images, 3), SizeAt(filter, 2))) {
    return CannotCombine(name, images, filter, "the numbers of channels differ");
  }
  const Shape& sizes = filter.shape().sizes();
  const int64_t channels = sizes.AxesFrom(depthwise ? 2 : 3).ElementCount().value_or(kUnknown);
  MUSTER_ASSIGN_OR_RETURN(const Type result,
                          SlideWindow(name, images, sizes.Axes(0, 2), stride, padding, channels));
  return Emit(depthwise ? "DepthwiseConv2dNative" : "Conv2D", {images, filter},
              WindowAttrs(images, stride, padding), result);
}

Expr Pool(std::string_view name, std::string_view op, const Expr& images, Extent window,
          Extent stride, Padding padding) {
  MUSTER_RETURN_IF_ERROR(internal::CheckTensor(name, images, kFloatingDType));
  if (RankOf(images) != 4) return InvalidArgument(name, ": ", images.type(), " needs four axes");
  MUSTER_ASSIGN_OR_RETURN(
      const Type result,
      SlideWindow(name, images, {window.height, window.width}, stride, padding, SizeAt(images, 3)));
  Attrs attrs = WindowAttrs(images, stride, padding);
  attrs["ksize"] = PerImageAxis(window);
  return Emit(op, {images}, attrs, result);
}

}  // namespace

Expr Relu(const Expr& x) { return Activation("Relu", x); }
Expr Relu6(const Expr& x) { return Activation("Relu6", x); }
Expr LeakyRelu(const Expr& x, float slope) {
  return Activation("LeakyRelu", x, {{"alpha", slope}});
}
Expr Elu(const Expr& x) { return Activation("Elu", x); }
Expr Selu(const Expr& x) { return Activation("Selu", x); }
Expr Sigmoid(const Expr& x) { return Activation("Sigmoid", x); }
Expr Softplus(const Expr& x) { return Activation("Softplus", x); }
Expr Softsign(const Expr& x) { return Activation("Softsign", x); }
Expr Tanh(const Expr& x) { return Activation("Tanh", x); }
Expr Softmax(const Expr& logits) { return AlongLastAxis("Softmax", logits); }
Expr LogSoftmax(const Expr& logits) { return AlongLastAxis("LogSoftmax", logits); }

Expr Gelu(const Expr& x) {
  MUSTER_RETURN_IF_ERROR(internal::CheckLeaves("Gelu", x.type(), kFloatingDType));
  return 0.5 * x * (1 + Erf(x / std::numbers::sqrt2));
}

Expr Dropout(const Expr& x, double rate) {
  MUSTER_RETURN_IF_ERROR(internal::CheckTensor("Dropout", x, kFloatingDType));
  if (!(rate >= 0 && rate < 1))
    return InvalidArgument("Dropout: the rate ", rate, " is not in [0, 1)");
  if (rate == 0) return x;
  const Expr draws =
      Emit("RandomUniform", {ShapeOf(x)}, {{"T", DType::kInt32}, {"dtype", DType::kFloat32}},
           Type::Tensor(DType::kFloat32, x.shape()), internal::Purity::kRandom);
  return Where(draws >= rate, x * (1 / (1 - rate)), 0);
}

Expr SparseSoftmaxCrossEntropy(const Expr& logits, const Expr& labels) {
  constexpr std::string_view kOp = "SparseSoftmaxCrossEntropy";
  MUSTER_RETURN_IF_ERROR(internal::CheckTensor(kOp, logits, kFloatingDType));
  MUSTER_RETURN_IF_ERROR(internal::CheckTensor(kOp, labels, internal::kIndexDType));
  const std::optional<int64_t> examples =
      RankOf(logits) == 2 && RankOf(labels) == 1
          ? internal::MergeSizes(SizeAt(logits, 0), SizeAt(labels, 0))
          : std::nullopt;
  if (!examples)
    return CannotCombine(kOp, logits, labels, "they must be [example,class] and [example]");
  return Emit("SparseSoftmaxCrossEntropyWithLogits", {logits, labels},
              {{"T", logits.dtype()}, {"Tlabels", labels.dtype()}},
              Type::Tuple({Type::Tensor(logits.dtype(), {*examples}), logits.type()}))[0];
}

Expr SoftmaxCrossEntropy(const Expr& logits, const Expr& probabilities) {
  MUSTER_RETURN_IF_ERROR(CheckLossOperands("SoftmaxCrossEntropy", logits, probabilities));
  return -Sum(probabilities * LogSoftmax(logits), {-1});
}

Expr SigmoidCrossEntropy(const Expr& logits, const Expr& probabilities) {
  MUSTER_RETURN_IF_ERROR(CheckLossOperands("SigmoidCrossEntropy", logits, probabilities));
  return Softplus(logits) - logits * probabilities;
}

Expr HuberLoss(const Expr& predictions, const Expr& targets, double delta) {
  MUSTER_RETURN_IF_ERROR(CheckLossOperands("HuberLoss", predictions, targets));
  const Expr error = Abs(predictions - targets);
  return Where(error <= delta, 0.5 * Square(error), delta * (error - 0.5 * delta));
}

Expr Conv2D(const Expr& images, const Expr& filter, Extent stride, Padding padding) {
  return Convolve("Conv2D", /*depthwise=*/false, images, filter, stride, padding);
}
Expr DepthwiseConv2D(const Expr& images, const Expr& filter, int stride, Padding padding) {
  return Convolve("DepthwiseConv2D", /*depthwise=*/true, images, filter, stride, padding);
}
Expr MaxPool(const Expr& images, Extent window, Extent stride, Padding padding) {
  return Pool("MaxPool", "MaxPool", images, window, stride, padding);
}
Expr AveragePool(const Expr& images, Extent window, Extent stride, Padding padding) {
  return Pool("AveragePool", "AvgPool", images, window, stride, padding);
}

}  // namespace muster
