#include "muster/kernels/nn/activations.h"

#include <cmath>
#include <complex>
#include <string>
#include <utility>

#include "muster/kernels/math/float_math.h"
#include "muster/kernels/nn/compute_type.h"
#include "muster/kernels/nn/nn_ops.h"
#include "muster/kernels/products/overwritten.h"
#include "muster/kernels/support/arguments.h"

namespace muster::internal {
namespace {

constexpr double kSeluScale = 1.0507009873554805;
constexpr double kSeluLimit = 1.7580993408473769;  // Negative inputs tend to minus this.
constexpr float kDefaultAlpha = 0.2F;

float Exp(float x) { return ExpFloat(x); }
double Exp(double x) { return std::exp(x); }

float Sigmoid(float x) { return SigmoidFloat(x); }
template <typename T>
T Sigmoid(T x) {
  return T(1) / (T(1) + std::exp(-x));
}

template <typename Types, typename Function>
Activation MakeActivation(Types types, Function function) {
  return [types, function](const Tensor& input, Tensor& output) {
    return Dispatch(types, input.dtype(), [&]<typename T>() {
      RunVectorized<T>(
          [function, x = input.data<T>(), y = output.mutable_data<T>(), count = input.size()] {
            MUSTER_INDEPENDENT_ITERATIONS
            for (int64_t i = 0; i < count; ++i) y[i] = function(x[i]);
          });
    });
  };
}

KernelFactory ActivationOp(Arithmetic arithmetic) {
  return [arithmetic](NodeInfo& node) {
    Activation activation = FindActivation(node.op(), node.Get("alpha", kDefaultAlpha));
    return Widening(arithmetic, {0}, [activation = std::move(activation)](KernelContext& context) {
      Overwritten x(context.TakeInput(0));
      MUSTER_RETURN_IF_ERROR(activation(x.input(), x.output()));
      return x.MoveTo(context);
    });
  };
}

// `function` takes an element of the gradient, and one of the activation's input or output.
template <typename Types, typename Function>
Kernel GradientOp(Arithmetic arithmetic, Types types, Function function) {
  return Widening(arithmetic, {0, 1}, [types, function](KernelContext& context) {
    const Tensor& point = context.input(1);
    MUSTER_RETURN_IF_ERROR(ExpectSameShape(context.input(0), point));
    Overwritten gradient(context.TakeInput(0));
    MUSTER_RETURN_IF_ERROR(Dispatch(types, point.dtype(), [&]<typename T>() {
      RunVectorized<T>([function, dy = gradient.input().data<T>(), x = point.data<T>(),
                        dx = gradient.output().mutable_data<T>(), count = point.size()] {
        MUSTER_INDEPENDENT_ITERATIONS
        for (int64_t i = 0; i < count; ++i) dx[i] = function(dy[i], x[i]);
      });
    }));
    return gradient.MoveTo(context);
  });
}

template <typename Function>
Kernel FloatGradientOp(Function function) {
  return GradientOp(Arithmetic::kFloats, kWideFloats, function);
}

// As in TensorFlow, a gradient that is not finite gives NaN even where the unit is off.
template <typename T>
T Gate(T gradient, bool open) {
  return gradient * Choose(open, T(1), T(0));
}

Kernel MakeReluGrad(NodeInfo& node) {
  if (node.Get(kOffIsZeroAttr, false)) {
    return FloatGradientOp([]<typename T>(T dy, T x) { return Choose(x <= 0, T(0), dy); });
  }
  return GradientOp(Arithmetic::kOrdered, kOrderedTypes,
                    []<typename T>(T dy, T x) { return Gate(dy, x > 0); });
}

void AddGradientOps(OpTable& ops) {
  constexpr std::string_view kOfInput = "gradients, features -> backprops";
  constexpr std::string_view kOfOutput = "gradients, outputs -> backprops";
  ops.Add("ReluGrad", kOfInput, MakeReluGrad, {.elementwise = true});
  ops.Add("Relu6Grad", kOfInput,
          GradientOp(Arithmetic::kOrdered, kOrderedTypes,
                     []<typename T>(T dy, T x) { return Gate(Gate(dy, x > 0), x < 6); }),
          {.elementwise = true});
  ops.Add("LeakyReluGrad", kOfInput,
          [](NodeInfo& node) {
            return FloatGradientOp([alpha = node.Get("alpha", kDefaultAlpha)]<typename T>(
                                       T dy, T x) { return Choose(x > 0, dy, dy * alpha); });
          },
          {.elementwise = true});
  ops.Add("EluGrad", kOfOutput,
          FloatGradientOp([]<typename T>(T dy, T y) { return Choose(y < 0, (y + 1) * dy, dy); }),
          {.elementwise = true});
  ops.Add("SeluGrad", kOfOutput, FloatGradientOp([]<typename T>(T dy, T y) {
            return dy * Choose(y < 0, y + T(kSeluLimit), T(kSeluScale));
          }),
          {.elementwise = true});
  ops.Add("SoftplusGrad", kOfInput,
          FloatGradientOp([]<typename T>(T dy, T x) { return dy / (Exp(-x) + 1); }),
          {.elementwise = true});
  ops.Add("SoftsignGrad", kOfInput, FloatGradientOp([]<typename T>(T dy, T x) {
            return dy / ((std::abs(x) + 1) * (std::abs(x) + 1));
          }),
          {.elementwise = true});
}

}  // namespace

Activation FindActivation(std::string_view op, float alpha) {
  if (op == "Relu") {
    return MakeActivation(kOrderedTypes, []<typename T>(T x) { return std::max(x, T(0)); });
  }
  if (op == "Relu6") {
    return MakeActivation(kOrderedTypes,
                          []<typename T>(T x) { return Choose(x > 6, T(6), std::max(x, T(0))); });
  }
  if (op == "LeakyRelu") {
    return MakeActivation(kWideFloats,
                          [alpha]<typename T>(T x) { return Choose(x > 0, x, x * alpha); });
  }
  if (op == "Elu") {
    return MakeActivation(kWideFloats,
                          []<typename T>(T x) { return Choose(x < 0, Exp(x) - 1, x); });
  }
  if (op == "Selu") {
    return MakeActivation(kWideFloats, []<typename T>(T x) {
      return Choose(x < 0, T(kSeluLimit) * (Exp(x) - 1), T(kSeluScale) * x);
    });
  }
  if (op == "Sigmoid") {
    return MakeActivation(kWideFloats | Elements<std::complex<double>>(),
                          []<typename T>(T x) { return Sigmoid(x); });
  }
  if (op == "Softplus") {
    return MakeActivation(kWideFloats, []<typename T>(T x) {
      return std::max(x, T(0)) + std::log1p(Exp(-std::abs(x)));
    });
  }
  if (op == "Softsign") {
    return MakeActivation(kWideFloats, []<typename T>(T x) { return x / (std::abs(x) + 1); });
  }
  return nullptr;
}

void AddActivationOps(OpTable& ops) {
  constexpr std::string_view kSignature = "features -> activations";
  for (const char* name : {"Relu", "Relu6"}) {
    ops.Add(name, kSignature, ActivationOp(Arithmetic::kOrdered), {.elementwise = true});
  }
  for (const char* name : {"LeakyRelu", "Elu", "Selu", "Softplus", "Softsign"}) {
    ops.Add(name, kSignature, ActivationOp(Arithmetic::kFloats), {.elementwise = true});
  }
  ops.Add("Sigmoid", "x -> y", ActivationOp(Arithmetic::kFractions), {.elementwise = true});
  AddGradientOps(ops);
}

}  // namespace muster::internal
