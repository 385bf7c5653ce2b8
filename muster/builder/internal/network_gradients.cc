// The gradients of matrix products, activations, losses, convolutions and pooling.
#include "muster/builder/array.h"
#include "muster/builder/internal/gradient_rules.h"
#include "muster/builder/internal/operands.h"
#include "muster/builder/math.h"
#include "muster/builder/nn.h"

namespace muster::internal {
namespace {

using B = const Backward&;

// The op that TensorFlow has for this gradient. It takes the attributes of the forward op.
Expr GradientOp(B b, std::string_view suffix, const std::vector<Expr>& inputs) {
  return Emit(Concat(b.operation->op, suffix), inputs, b.operation->attrs, b.x().type());
}
Expr FromInput(B b) { return GradientOp(b, "Grad", {b.gradient, b.x()}); }
Expr FromOutput(B b) { return GradientOp(b, "Grad", {b.gradient, b.y()}); }
Expr FromOutputFirst(B b) { return GradientOp(b, "Grad", {b.y(), b.gradient}); }

Expr OfProduct(B b, bool transpose_a, bool transpose_b) {
  const Expr& g = b.gradient;
  const Expr& other = b.inputs[1 - b.index];
  if (b.index == 0) {
    return transpose_a ? MatMul(other, g, {transpose_b, true})
                       : MatMul(g, other, {false, !transpose_b});
  }
  return transpose_b ? MatMul(g, other, {true, transpose_a})
                     : MatMul(other, g, {!transpose_a, false});
}

Expr OfBatchProduct(B b) {
  // Only the leading axes broadcast.
  Shape other = b.inputs[1 - b.index].shape().sizes();
  other[other.rank() - 2] = other[other.rank() - 1] = 1;
  return Unbroadcast(OfProduct(b, b.attr<bool>("adj_x"), b.attr<bool>("adj_y")), b.x(), other);
}

Expr OfConvolution(B b) {
  if (b.index == 0)
    return GradientOp(b, "BackpropInput", {ShapeOf(b.x()), b.inputs[1], b.gradient});
  return GradientOp(b, "BackpropFilter", {b.inputs[0], ShapeOf(b.x()), b.gradient});
}

Expr SumOfLastAxis(const Expr& x) { return Sum(x, {-1}, /*keep_axes=*/true); }

}  // namespace

GradientRules NetworkGradients() {
  return {
      {"MatMul",
       [](B b) { return OfProduct(b, b.attr<bool>("transpose_a"), b.attr<bool>("transpose_b")); }},
      {"BatchMatMulV2", OfBatchProduct},
      {"BiasAdd",
       [](B b) { return b.index == 0 ? b.gradient : GradientOp(b, "Grad", {b.gradient}); }},
      {"Relu", FromOutput},
      {"Relu6", FromOutput},
      {"Elu", FromOutput},
      {"Selu", FromOutput},
      {"LeakyRelu", FromInput},
      {"Softplus", FromInput},
      {"Softsign", FromInput},
      {"Sigmoid", FromOutputFirst},
      {"Tanh", FromOutputFirst},
      {"Softmax", [](B b) { return (b.gradient - SumOfLastAxis(b.gradient * b.y())) * b.y(); }},
      {"LogSoftmax", [](B b) { return b.gradient - SumOfLastAxis(b.gradient) * Exp(b.y()); }},
      {"SparseSoftmaxCrossEntropyWithLogits",
       [](B b) { return ExpandDims(b.gradient, 1) * b.y(1); }},
      {"Conv2D", OfConvolution},
      {"DepthwiseConv2dNative", OfConvolution},
      {"MaxPool", [](B b) { return GradientOp(b, "Grad", {b.x(), b.y(), b.gradient}); }},
      {"AvgPool", [](B b) { return GradientOp(b, "Grad", {ShapeOf(b.x()), b.gradient}); }},
  };
}

}  // namespace muster::internal
