// Binds muster/builder/array.h and the layers and losses of nn.h, for `muster.ops`.

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>

#include <string_view>
#include <utility>

#include "errors.h"
#include "lift.h"
#include "muster/base/status.h"
#include "muster/builder/array.h"
#include "muster/builder/nn.h"

namespace muster::python {
namespace {

using namespace nb::literals;

Extent ToExtent(nb::handle sizes) {
  if (int both = 0; nb::try_cast(sizes, both)) return both;
  if (std::pair<int, int> pair; nb::try_cast(sizes, pair)) return {pair.first, pair.second};
  RaiseTypeError(InvalidArgument("expected one size, or a height and a width"));
}

Sizes ToSizes(nb::handle sizes) {
  if (!PyList_Check(sizes.ptr()) && !PyTuple_Check(sizes.ptr())) return ToExpr(sizes);
  return Argument<std::vector<Expr>>::Convert(nb::borrow<nb::iterable>(sizes));
}

// Each of these takes a type whose shapes are known, or the sizes of one tensor.
template <Expr (*kOfType)(const Type&), Expr (*kOfSizes)(const Sizes&, DType)>
Expr Filled(nb::handle like, nb::handle dtype) {
  if (!nb::isinstance<Type>(like) && !nb::isinstance<nb::str>(like)) {
    return kOfSizes(ToSizes(like), dtype.is_none() ? DType::kFloat32 : ToDType(dtype));
  }
  if (!dtype.is_none()) RaiseTypeError(InvalidArgument("a dtype goes with sizes, not with a type"));
  return kOfType(ToType(like));
}

Padding ToPadding(nb::handle given) {
  const nb::str name(given);
  if (name.equal(nb::str("same"))) return Padding::kSame;
  if (name.equal(nb::str("valid"))) return Padding::kValid;
  RaiseTypeError(InvalidArgument("the padding is 'same' or 'valid', not ", Quote(name.c_str())));
}

}  // namespace

// clang-format off
template <> struct Argument<Extent> : ConvertedArgument<Extent, &ToExtent> {};
template <> struct Argument<Sizes> : ConvertedArgument<Sizes, &ToSizes> {};
template <> struct Argument<Padding> : ConvertedArgument<Padding, &ToPadding> {};
// clang-format on

void BindArrayOps(nb::module_& module) {
  module.def("shape_of", Lift(&ShapeOf), "x"_a, "The int32 vector of a tensor's sizes.");
  module.def("size_along", Lift(&SizeAlong), "x"_a, "axis"_a);
  module.def("element_count", Lift(&ElementCount), "x"_a);
  module.def("zeros", Lift(&Filled<&Zeros, &Zeros>), "like"_a, "dtype"_a = nb::none(),
             "Of a type whose shapes are known, or of these sizes, which may be expressions.");
  module.def("range", Lift(&Range), "start"_a, "limit"_a,
             "The vector of integers from `start` up to, and not including, `limit`.");
  module.def("one_hot", Lift(&OneHot), "indices"_a, "depth"_a, "dtype"_a = "float32");
  module.def("reshape", Lift(&Reshape<>), "x"_a, "shape"_a,
             "Sizes may be expressions, and one may be -1, for what is left.");
  module.def("broadcast_to", Lift(&BroadcastTo<>), "x"_a, "shape"_a);
  module.def("expand_dims", Lift(&ExpandDims), "x"_a, "axis"_a);
  module.def("squeeze", Lift(&Squeeze), "x"_a, "axis"_a);
  module.def("transpose", Lift(&Transpose), "x"_a, "order"_a = nb::tuple(),
             "Axis i of the result is axis order[i]. Without an order, the axes are reversed.");
  module.def("concatenate", Lift(&Concatenate), "parts"_a, "axis"_a = 0);
  module.def("stack", Lift(&Stack), "parts"_a, "axis"_a = 0);
  module.def("slice", Lift(&Slice<>), "x"_a, "begin"_a, "sizes"_a,
             "The block with this corner and these sizes. A size of -1 reaches the end.");
  module.def("gather", Lift(&Gather), "x"_a, "indices"_a, "axis"_a = 0);
  module.def("pad", Lift(&Pad), "x"_a, "widths"_a, "Adds zeros before and after, on each axis.");
  module.def("tile", Lift(&Tile), "x"_a, "times"_a);
  module.def("random_uniform", Lift(&Filled<&RandomUniform, &RandomUniform>), "like"_a,
             "dtype"_a = nb::none(),
             "As zeros, with numbers in [0, 1), which differ by client and by step.");
  module.def("random_normal", Lift(&Filled<&RandomNormal, &RandomNormal>), "like"_a,
             "dtype"_a = nb::none(), "As random_uniform, from the standard normal distribution.");
}

void BindNetworkOps(nb::module_& module) {
  module.def("leaky_relu", Lift(&LeakyRelu), "x"_a, "slope"_a = 0.2);
  module.def("softmax", Lift(&Softmax), "logits"_a, "Along the last axis.");
  module.def("log_softmax", Lift(&LogSoftmax), "logits"_a, "Along the last axis.");
  module.def("dropout", Lift(&Dropout), "x"_a, "rate"_a);
  module.def("sparse_softmax_cross_entropy", Lift(&SparseSoftmaxCrossEntropy), "logits"_a,
             "labels"_a, "The loss of each example, from logits[example,class] and its label.");
  module.def("softmax_cross_entropy", Lift(&SoftmaxCrossEntropy), "logits"_a, "probabilities"_a);
  module.def("sigmoid_cross_entropy", Lift(&SigmoidCrossEntropy), "logits"_a, "probabilities"_a);
  module.def("huber_loss", Lift(&HuberLoss), "predictions"_a, "targets"_a, "delta"_a = 1.0);
  module.def("conv2d", Lift(&Conv2D), "images"_a, "filter"_a, "stride"_a = 1, "padding"_a = "same",
             "Images are [example,height,width,channel], and the filter [height,width,in,out].");
  module.def("depthwise_conv2d", Lift(&DepthwiseConv2D), "images"_a, "filter"_a, "stride"_a = 1,
             "padding"_a = "same");
  module.def("max_pool", Lift(&MaxPool), "images"_a, "window"_a, "stride"_a, "padding"_a = "valid");
  module.def("average_pool", Lift(&AveragePool), "images"_a, "window"_a, "stride"_a,
             "padding"_a = "valid");
}

}  // namespace muster::python
