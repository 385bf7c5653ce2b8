"""Arithmetic, elementary and special functions, comparisons, bits and complex numbers."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from muster.torch._lowering import ops
from muster.torch._lowering.array import Array, Operand, as_array, elementwise, where
from muster.torch._lowering.dtypes import is_exact, promoted
from muster.torch._lowering.registry import decomposition, pointwise, rule
from muster.torch._trace import Ref

aten = torch.ops.aten

# The ops that one kernel computes.
_KERNELS = {
    aten.neg: "Neg",
    aten.reciprocal: "Reciprocal",
    aten.sqrt: "Sqrt",
    aten.rsqrt: "Rsqrt",
    aten.exp: "Exp",
    aten.expm1: "Expm1",
    aten.log: "Log",
    aten.log1p: "Log1p",
    aten.sin: "Sin",
    aten.cos: "Cos",
    aten.tan: "Tan",
    aten.asin: "Asin",
    aten.acos: "Acos",
    aten.atan: "Atan",
    aten.atan2: "Atan2",
    aten.sinh: "Sinh",
    aten.cosh: "Cosh",
    aten.tanh: "Tanh",
    aten.asinh: "Asinh",
    aten.acosh: "Acosh",
    aten.atanh: "Atanh",
    aten.erf: "Erf",
    aten.erfc: "Erfc",
    aten.lgamma: "Lgamma",
    aten.igamma: "Igamma",
    aten.igammac: "Igammac",
    aten.i0: "BesselI0",
    aten.special_i0e: "BesselI0e",
    aten.special_i1: "BesselI1",
    aten.special_i1e: "BesselI1e",
    aten.special_bessel_j0: "BesselJ0",
    aten.special_bessel_j1: "BesselJ1",
    aten.special_bessel_y0: "BesselY0",
    aten.special_bessel_y1: "BesselY1",
    aten.special_modified_bessel_i0: "BesselI0",
    aten.special_modified_bessel_i1: "BesselI1",
    aten.special_ndtri: "Ndtri",
    aten.special_zeta: "Zeta",
    aten.maximum: "Maximum",
    aten.minimum: "Minimum",
    aten.clamp_min: "Maximum",
    aten.clamp_max: "Minimum",
    aten.remainder: "FloorMod",
    aten.fmod: "TruncateMod",
    aten.bitwise_and: "BitwiseAnd",
    aten.bitwise_or: "BitwiseOr",
    aten.bitwise_xor: "BitwiseXor",
}


def _kernel(op: str) -> Callable[..., Array]:
    return lambda *operands: elementwise(op, *operands)


def _unpromoted(function: Callable[..., Array]) -> Callable[..., Array]:
    """The rule for a function that promotes its operands itself, because its result has another dtype."""
    return lambda out, *operands: function(*operands)


for _op, _name in _KERNELS.items():
    pointwise(_op)(_kernel(_name))

_FUNCTIONS: dict[Any, Callable[..., Array]] = {
    aten.eq: Array.eq,
    aten.ne: Array.ne,
    aten.lt: operator.lt,
    aten.le: operator.le,
    aten.gt: operator.gt,
    aten.ge: operator.ge,
    aten.isnan: ops.is_nan,
    aten.logical_and: operator.and_,
    aten.logical_or: operator.or_,
    aten.logical_xor: lambda x, y: x.to(torch.bool).ne(y.to(torch.bool)),
    aten.logical_not: lambda x: ~x.to(torch.bool),
    aten.bitwise_not: operator.invert,
    aten.abs: ops.absolute,
    aten.sign: ops.sign,
    aten.sgn: ops.sign,
    aten._conj: ops.conjugate,
    aten._conj_physical: ops.conjugate,
    aten._neg_view: operator.neg,
    aten.where: where,
}
for _op, _function in _FUNCTIONS.items():
    rule(_op)(_unpromoted(_function))


@pointwise(aten.mul)
def multiply(x: Operand, other: Operand) -> Array:
    product: Array = x if other == 1 else x * other
    return product


@pointwise(aten.add)
def add(x: Array, other: Operand, alpha: Operand) -> Array:
    return x + multiply(other, alpha)


@pointwise(aten.sub)
def subtract(x: Array, other: Operand, alpha: Operand) -> Array:
    return x - multiply(other, alpha)


@pointwise(aten.rsub)
def subtract_from(x: Array, other: Array, alpha: Operand) -> Array:
    return subtract(other, x, alpha)


@pointwise(aten.div)
def divide(x: Operand, other: Operand, rounding_mode: str | None = None) -> Array:
    if rounding_mode == "floor":
        return floor_divide(x, other)
    return elementwise("TruncateDiv" if rounding_mode == "trunc" else "RealDiv", x, other)


@pointwise(aten.floor_divide)
def floor_divide(x: Operand, other: Operand) -> Array:
    dtype = promoted(x, other)
    x, other = as_array(x, dtype), as_array(other, dtype)
    if is_exact(dtype):
        return x // other
    # Python's algorithm. The floor of the quotient is wrong where that rounds up to a whole number, as 1 / 0.1 does.
    remainder = elementwise("TruncateMod", x, other)
    was_rounded_up = remainder.ne(0) & (remainder < 0).ne(other < 0)
    return where(other.eq(0), x / other, ops.rint((x - remainder) / other) - was_rounded_up)


_POWERS: dict[float, Callable[[Array], Array]] = {
    1: lambda x: x,
    2: ops.square,
    3: lambda x: ops.square(x) * x,
    0.5: ops.sqrt,
    -0.5: ops.rsqrt,
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / ops.square(x),
}


@pointwise(aten.pow)
def power(x: Operand, exponent: Operand) -> Array:
    dtype = promoted(x, exponent)
    x = as_array(x, dtype)
    if exponent in _POWERS:
        return _POWERS[exponent](x)
    exponent = as_array(exponent, dtype)
    if dtype.is_complex:
        return where(exponent.eq(0), 1, x**exponent)
    if not is_exact(dtype):
        return x**exponent
    # The kernel refuses a negative power of an integer, which PyTorch rounds towards zero.
    return where((exponent < 0) & ops.absolute(x).ne(1), 0, x ** ops.absolute(exponent))


@pointwise(aten.addcmul)
def add_product(x: Array, tensor1: Array, tensor2: Array, value: Operand) -> Array:
    return x + multiply(tensor1, value) * tensor2


@pointwise(aten.addcdiv)
def add_quotient(x: Array, tensor1: Array, tensor2: Array, value: Operand) -> Array:
    return x + multiply(tensor1, value) / tensor2


@pointwise(aten.clamp)
def clamp(x: Array, min: Operand | None, max: Operand | None) -> Array:
    return ops.clamp(x, min, max)


@rule(aten.masked_fill)
def masked_fill(out: Ref, x: Array, mask: Array, value: Operand) -> Array:
    return where(mask, as_array(value, x.dtype), x)


@pointwise(aten.fmax)
def larger_number(x: Array, other: Array) -> Array:
    return where((x > other) | ops.is_nan(other), x, other)


@pointwise(aten.fmin)
def smaller_number(x: Array, other: Array) -> Array:
    return where((x < other) | ops.is_nan(other), x, other)


def _rounding(round_: Callable[[Array], Array]) -> Callable[[Array], Array]:
    return lambda x: x if is_exact(x.dtype) else round_(x)


pointwise(aten.floor)(_rounding(ops.floor))
pointwise(aten.ceil)(_rounding(ops.ceil))
pointwise(aten.trunc)(_rounding(lambda x: elementwise("TruncateDiv", x, 1)))
pointwise(aten.round.default)(_rounding(ops.rint))


@pointwise(aten.round.decimals)
def round_to_decimals(x: Array, decimals: int) -> Array:
    scale = 10.0 ** abs(decimals)
    return ops.rint(x * scale) / scale if decimals >= 0 else ops.rint(x / scale) * scale


def _logarithm(base: int) -> Callable[..., Array]:
    # In float32 the quotient for a power of the base can fall just short of a whole number, and models take its floor.
    def logarithm(out: Ref, x: Array) -> Array:
        if x.dtype.is_complex:
            return ops.log(x) / math.log(base)
        x = x.to(torch.float64)
        quotient = ops.log(x) / math.log(base)
        whole = ops.rint(quotient)
        return where((base**whole).eq(x), whole, quotient) if out.dtype == torch.float64 else quotient

    return logarithm


rule(aten.log2)(_logarithm(2))
rule(aten.log10)(_logarithm(10))


@pointwise(aten.exp2)
def power_of_two(x: Array) -> Array:
    return 2**x


@pointwise(aten.hypot)
def hypotenuse(x: Array, other: Array) -> Array:
    return ops.absolute(make_complex(x, other))


@pointwise(aten.erfinv)
def inverse_erf(x: Array) -> Array:
    return where(ops.absolute(x) > 1, math.nan, elementwise("Erfinv", x))


def _nan_below_zero(op: str) -> Callable[[Array], Array]:
    return lambda x: where(x < 0, math.nan, elementwise(op, x))


pointwise(aten.special_modified_bessel_k0)(_nan_below_zero("BesselK0"))
pointwise(aten.special_modified_bessel_k1)(_nan_below_zero("BesselK1"))
pointwise(aten.special_scaled_modified_bessel_k0)(_nan_below_zero("BesselK0e"))
pointwise(aten.special_scaled_modified_bessel_k1)(_nan_below_zero("BesselK1e"))


@pointwise(aten.digamma)
def digamma(x: Array) -> Array:
    return where(x.eq(0), -1 / x, elementwise("Digamma", x))


@pointwise(aten.polygamma)
def polygamma(n: int, x: Array) -> Array:
    return digamma(x) if n == 0 else elementwise("Polygamma", n, x)


@pointwise(aten.special_erfcx)
def scaled_erfc(x: Array) -> Array:
    x = x.to(torch.float64)
    # The product overflows soon after 26, and from 20 on this many terms of the asymptotic series are exact.
    series = as_array(1, torch.float64)
    for term in range(9, 0, -1):
        series = 1 - series * (term - 0.5) / ops.square(x)
    return where(x < 20, ops.exp(ops.square(x)) * elementwise("Erfc", x), series / (x * math.sqrt(math.pi)))


@decomposition(aten.isclose.default)
def is_close(
    x: torch.Tensor, other: torch.Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Any:
    """The recorder asks for this on behalf of `allclose`. PyTorch's own form writes to a tensor."""
    return torch._refs.isclose(x, other, rtol, atol, equal_nan)


@rule(aten.isinf)
def is_infinite(out: Ref, x: Array) -> Array:
    return ops.zeros(x.shape, torch.bool) if is_exact(x.dtype) else ops.absolute(x).eq(math.inf)


def _bits(x: Array) -> Array:
    return ops.bitcast(x, {2: torch.int16, 4: torch.int32, 8: torch.int64}[x.dtype.itemsize])


def _sign_bit(x: Array) -> Array:
    return (x if is_exact(x.dtype) else _bits(x)) < 0


rule(aten.signbit)(_unpromoted(_sign_bit))


@pointwise(aten.copysign)
def copy_sign(x: Array, other: Operand) -> Array:
    magnitude = ops.absolute(x)
    return where(_sign_bit(as_array(other, x.dtype)), -magnitude, magnitude)


@rule(aten.nextafter)
def next_after(out: Ref, x: Array, other: Array) -> Array:
    x, other = x.to(out.dtype), other.to(out.dtype)
    if out.dtype.itemsize > 2:
        return elementwise("NextAfter", x, other)
    # The kernel would step by a float32's last place. The bits of floats of one sign are in the order of their sizes.
    start = where(x.eq(0), copy_sign(x, other), x)
    bits = _bits(start) + where((other > x).ne(_sign_bit(start)), 1, -1)
    stepped = ops.bitcast(bits.to(torch.int16), out.dtype)
    return where(ops.is_nan(x) | ops.is_nan(other), math.nan, where(x.eq(other), other, stepped))


@rule(aten.frexp)
def fraction_and_exponent(out: tuple[Ref, Ref], x: Array) -> tuple[Array, Array]:
    x = x.to(torch.float64)
    has_exponent = x.ne(0) & (ops.absolute(x) < math.inf)
    exponent = where(has_exponent, (elementwise("RightShift", _bits(x), 52) % 2048) - 1022, 0)
    return x / 2 ** (exponent - 1).to(torch.float64) / 2, exponent


def _shift(op: str) -> Callable[..., Array]:
    def shift(x: Operand, other: Operand) -> Array:
        dtype = promoted(x, other)
        x, count = as_array(x, dtype), as_array(other, dtype)
        # A count that is negative or too large shifts every bit out. The kernel would clamp it.
        emptied: Operand = -(x < 0).to(dtype) if op == "RightShift" and dtype.is_signed else 0
        return where((count < 0) | (count >= 8 * dtype.itemsize), emptied, elementwise(op, x, count))

    return shift


pointwise(aten.bitwise_left_shift, aten.__lshift__)(_shift("LeftShift"))
pointwise(aten.bitwise_right_shift, aten.__rshift__)(_shift("RightShift"))


@rule(aten.gcd)
def greatest_common_divisor(out: Ref, x: Array, other: Array) -> Array:
    def step(_: Array, a: Array, b: Array) -> tuple[Array, Array]:
        return where(b.eq(0), a, b), a % ops.maximum(b, 1)

    pair = [ops.broadcast_to(ops.absolute(operand.to(out.dtype)), out.shape) for operand in (x, other)]
    # Euclid's algorithm is slowest on Fibonacci numbers, of which there are 1.44 for each bit.
    return ops.loop(12 * out.dtype.itemsize, step, pair)[0]


def make_complex(real: Array, imag: Array) -> Array:
    return elementwise("Complex", real, imag, dtype=real.dtype.to_complex())


@rule(aten.complex)
def complex_of(out: Ref, real: Array, imag: Array) -> Array:
    return make_complex(real, imag)


@rule(aten.polar)
def polar(out: Ref, abs: Array, angle: Array) -> Array:
    return make_complex(abs * elementwise("Cos", angle), abs * elementwise("Sin", angle))


@rule(aten.angle)
def angle(out: Ref, x: Array) -> Array:
    if x.dtype.is_complex:
        return elementwise("Angle", x, dtype=out.dtype)
    x = x.to(out.dtype)
    return where(ops.is_nan(x), x, _sign_bit(x).to(out.dtype) * math.pi)
