"""Activation functions and their gradients. The rarer ones are left to PyTorch's decompositions."""

from __future__ import annotations

import math

import torch

from muster.torch._lowering import ops
from muster.torch._lowering.array import Array, Operand, as_array, elementwise, where
from muster.torch._lowering.dtypes import is_exact
from muster.torch._lowering.registry import pointwise, rule
from muster.torch._trace import Ref

aten = torch.ops.aten

# The coefficients of GELU's approximation, 0.5 x (1 + tanh(scale (x + cubic x^3))).
_GELU_SCALE, _GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715


def _has_gradient_kernel(gradient: Array, point: Array) -> bool:
    """Kernels such as ReluGrad do not broadcast, and have no conjugates."""
    return gradient.shape == point.shape and gradient.dtype.is_floating_point


@pointwise(aten.relu)
def relu(x: Array) -> Array:
    return ops.maximum(x, 0) if is_exact(x.dtype) else elementwise("Relu", x)


@pointwise(aten.threshold)
def threshold(x: Array, threshold: Operand, value: Operand) -> Array:
    return where(x <= as_array(threshold, x.dtype), as_array(value, x.dtype), x)


@pointwise(aten.threshold_backward)
def threshold_backward(grad_output: Array, x: Array, threshold: Operand) -> Array:
    if threshold == 0 and _has_gradient_kernel(grad_output, x):
        # The gradient of sqrt(relu(x)) is infinite where the unit is off, and PyTorch gives 0 for it.
        return elementwise("ReluGrad", grad_output, x, _off_is_zero=True)
    return where(x <= threshold, 0, grad_output)


@pointwise(aten.leaky_relu)
def leaky_relu(x: Array, negative_slope: Operand) -> Array:
    if x.dtype == torch.float32 and not isinstance(negative_slope, Array):  # An attribute is a float32.
        return elementwise("LeakyRelu", x, alpha=float(negative_slope))
    return where(x > 0, x, x * negative_slope)


@pointwise(aten.leaky_relu_backward)
def leaky_relu_backward(grad_output: Array, x: Array, negative_slope: Operand, self_is_result: bool) -> Array:
    # PyTorch passes the result only if the slope is positive, and then the result has the input's sign.
    if x.dtype == torch.float32 and not isinstance(negative_slope, Array) and _has_gradient_kernel(grad_output, x):
        return elementwise("LeakyReluGrad", grad_output, x, alpha=float(negative_slope))
    return where(x > 0, grad_output, grad_output * negative_slope)


@pointwise(aten.hardtanh)
def hardtanh(x: Array, min_val: Operand, max_val: Operand) -> Array:
    return ops.clamp(x, min_val, max_val)


@pointwise(aten.hardtanh_backward)
def hardtanh_backward(grad_output: Array, x: Array, min_val: Operand, max_val: Operand) -> Array:
    return where((x <= min_val) | (x >= max_val), 0, grad_output)


@pointwise(aten.sigmoid)
def sigmoid(x: Array) -> Array:
    return ops.sigmoid(x)


@pointwise(aten.sigmoid_backward)
def sigmoid_backward(grad_output: Array, output: Array) -> Array:
    if _has_gradient_kernel(grad_output, output):
        return elementwise("SigmoidGrad", output, grad_output)
    return grad_output * ops.conjugate(output * (1 - output))


@pointwise(aten.tanh_backward)
def tanh_backward(grad_output: Array, output: Array) -> Array:
    if _has_gradient_kernel(grad_output, output):
        return elementwise("TanhGrad", output, grad_output)
    return grad_output * ops.conjugate(1 - ops.square(output))


@pointwise(aten.hardsigmoid)
def hardsigmoid(x: Array) -> Array:
    return ops.clamp(x + 3, 0, 6) / 6


@pointwise(aten.hardsigmoid_backward)
def hardsigmoid_backward(grad_output: Array, x: Array) -> Array:
    return where(ops.absolute(x) < 3, grad_output / 6, 0)


@pointwise(aten.hardswish)
def hardswish(x: Array) -> Array:
    return x * ops.clamp(x + 3, 0, 6) / 6


@pointwise(aten.hardswish_backward)
def hardswish_backward(grad_output: Array, x: Array) -> Array:
    return where(x <= -3, 0, where(x < 3, grad_output * (x / 3 + 0.5), grad_output))


@pointwise(aten.elu)
def elu(x: Array, alpha: Operand, scale: Operand, input_scale: Operand) -> Array:
    return where(x > 0, x * scale, ops.expm1(x * input_scale) * (alpha * scale))


@pointwise(aten.elu_backward)
def elu_backward(
    grad_output: Array, alpha: Operand, scale: Operand, input_scale: Operand, is_result: bool, self_or_result: Array
) -> Array:
    x = self_or_result
    below = x + alpha * scale if is_result else ops.exp(x * input_scale) * (alpha * scale)
    return grad_output * where(x <= 0, below * input_scale, scale)


def _normal_cdf(x: Array) -> Array:
    return 0.5 * (1 + ops.erf(x * math.sqrt(0.5)))


def _gelu_tanh(x: Array) -> Array:
    return ops.tanh(_GELU_SCALE * (x + _GELU_CUBIC * ops.square(x) * x))


@pointwise(aten.gelu)
def gelu(x: Array, approximate: str) -> Array:
    return 0.5 * x * (1 + _gelu_tanh(x)) if approximate == "tanh" else x * _normal_cdf(x)


@pointwise(aten.gelu_backward)
def gelu_backward(grad_output: Array, x: Array, approximate: str) -> Array:
    if approximate != "tanh":
        return grad_output * (_normal_cdf(x) + x * ops.exp(-0.5 * ops.square(x)) / math.sqrt(2 * math.pi))
    tanh = _gelu_tanh(x)
    slope = _GELU_SCALE * (1 + 3 * _GELU_CUBIC * ops.square(x))
    return grad_output * 0.5 * (1 + tanh + x * (1 - ops.square(tanh)) * slope)


@pointwise(aten.silu)
def silu(x: Array) -> Array:
    return x * ops.sigmoid(x)


# The overload is named, or else the composite form that PyTorch has for second derivatives would be traced.
@pointwise(aten.silu_backward.default)
def silu_backward(grad_output: Array, x: Array) -> Array:
    gate = ops.sigmoid(x)
    return grad_output * gate * (1 + x * (1 - gate))


@pointwise(aten.softplus)
def softplus(x: Array, beta: Operand, threshold: Operand) -> Array:
    scaled = x * beta
    return where(scaled > threshold, x, ops.log1p(ops.exp(scaled)) / beta)


@pointwise(aten.softplus_backward)
def softplus_backward(grad_output: Array, x: Array, beta: Operand, threshold: Operand) -> Array:
    scaled = x * beta
    return where(scaled > threshold, grad_output, grad_output * ops.sigmoid(scaled))


@pointwise(aten.mish)
def mish(x: Array) -> Array:
    return x * ops.tanh(ops.log1p(ops.exp(x)))


@pointwise(aten.mish_backward.default)
def mish_backward(grad_output: Array, x: Array) -> Array:
    tanh = ops.tanh(ops.log1p(ops.exp(x)))
    return grad_output * (tanh + x * ops.sigmoid(x) * (1 - ops.square(tanh)))


@pointwise(aten.log_sigmoid_forward)
def log_sigmoid(x: Array) -> tuple[Array, Array]:
    decay = ops.exp(-ops.absolute(x))
    return ops.minimum(x, 0) - ops.log1p(decay), decay


@pointwise(aten.log_sigmoid_backward)
def log_sigmoid_backward(grad_output: Array, x: Array, buffer: Array) -> Array:
    return grad_output * ops.sigmoid(-x)


@rule(aten.native_dropout_backward)
def dropout_backward(out: Ref, grad_output: Array, mask: Array, scale: float) -> Array:
    return grad_output.widened() * mask * scale
