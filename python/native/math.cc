// Binds arithmetic, activations, reductions and gradients, for `muster.ops`.

#include "muster/builder/math.h"

#include <nanobind/stl/optional.h>

#include <optional>
#include <utility>
#include <vector>

#include "lift.h"
#include "muster/builder/array.h"
#include "muster/builder/gradient.h"
#include "muster/builder/nn.h"

namespace muster::python {
namespace {

using namespace nb::literals;
using In = const Expr&;

template <typename Function>
struct Named {
  const char* name;
  Function* function;
};

// clang-format off
constexpr Named<Expr(In)> kElementwise[] = {
    {"abs", &Abs}, {"sign", &Sign}, {"square", &Square}, {"sqrt", &Sqrt}, {"rsqrt", &Rsqrt},
    {"exp", &Exp}, {"expm1", &Expm1}, {"log", &Log}, {"log1p", &Log1p}, {"sin", &Sin},
    {"cos", &Cos}, {"erf", &Erf}, {"floor", &Floor}, {"ceil", &Ceil}, {"round", &Round},
    {"isfinite", &IsFinite}, {"zeros_like", &ZerosLike}, {"relu", &Relu}, {"relu6", &Relu6},
    {"elu", &Elu}, {"selu", &Selu}, {"gelu", &Gelu}, {"sigmoid", &Sigmoid},
    {"softplus", &Softplus}, {"softsign", &Softsign}, {"tanh", &Tanh}};

constexpr Named<Expr(In, In)> kBroadcasting[] = {
    {"pow", &Pow}, {"minimum", &Minimum}, {"maximum", &Maximum}, {"floor_divide", &FloorDivide},
    {"divide_or_zero", &DivideOrZero}, {"equal", &Equal}, {"not_equal", &NotEqual}};

constexpr Named<Expr(In, const std::vector<int>&, bool)> kReductions[] = {
    {"sum", &Sum}, {"mean", &Mean}, {"min", &Min}, {"max", &Max}, {"all", &All}, {"any", &Any}};
// clang-format on

void BindReductions(nb::module_& module) {
  const nb::object expr_class = module.attr("Expr");
  for (const auto& [name, function] : kReductions) {
    const auto reduce = [function = function](nb::handle x, nb::handle axis, bool keepdims) {
      std::vector<int> axes;
      if (!axis.is_none() && !nb::try_cast(axis, axes)) axes = {nb::cast<int>(nb::int_(axis))};
      // To the builder, no axes mean all of them. To NumPy's users they mean none.
      if (axes.empty() && !axis.is_none()) return ToExpr(x);
      return Checked(function(ToExpr(x), axes, keepdims));
    };
    constexpr const char* kDoc = "Over an axis, several, or by default all.";
    module.def(name, reduce, "x"_a, "axis"_a = nb::none(), "keepdims"_a = false, kDoc);
    nb::borrow<nb::class_<Expr>>(expr_class)
        .def(name, reduce, "axis"_a = nb::none(), "keepdims"_a = false, kDoc);
  }
  constexpr const char* kDoc = "The int32 position of the first such element along an axis.";
  module.def("argmax", Lift(&ArgMax), "x"_a, "axis"_a = -1, kDoc);
  module.def("argmin", Lift(&ArgMin), "x"_a, "axis"_a = -1, kDoc);
}

Expr Multiply(In a, In b, bool transpose_a, bool transpose_b) {
  return MatMul(a, b, {.transpose_a = transpose_a, .transpose_b = transpose_b});
}

Expr EnsureSizes(In x, const std::vector<std::optional<int64_t>>& sizes) {
  Shape shape;
  for (const auto& size : sizes) shape.push_back(size.value_or(PartialShape::kUnknown));
  return EnsureShape(x, shape);
}

}  // namespace

void BindMath(nb::module_& module) {
  for (const auto& [name, function] : kElementwise) {
    module.def(name, Lift(function), "x"_a, "Elementwise, on a tensor or on each leaf of a tuple.");
  }
  for (const auto& [name, function] : kBroadcasting) {
    module.def(name, Lift(function), "a"_a, "b"_a, "Elementwise, with NumPy's broadcasting.");
  }
  BindReductions(module);
  module.def("cast", Lift(&Cast), "x"_a, "dtype"_a);
  nb::borrow<nb::class_<Expr>>(module.attr("Expr")).def("astype", Lift(&Cast), "dtype"_a);
  module.def("clip", Lift(&Clip), "x"_a, "low"_a, "high"_a);
  module.def("where", Lift(&Where), "condition"_a, "a"_a, "b"_a,
             "Takes each element from `a` where the condition holds, and otherwise from `b`.");
  module.def("matmul", Lift(&Multiply), "a"_a, "b"_a, "transpose_a"_a = false,
             "transpose_b"_a = false, "Multiplies the matrices in the last two axes.");
  module.def("ensure_shape", Lift(&EnsureSizes), "x"_a, "shape"_a,
             "The same tensor, known to have this shape, which is checked when it runs.");
  module.def("gradient", Lift(&Gradient), "y"_a, "x"_a,
             "The gradient of a scalar with respect to a tensor, or to a tuple of them.");
  module.def("stop_gradient", Lift(&StopGradient), "x"_a);
}

}  // namespace muster::python
