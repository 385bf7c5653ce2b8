"""Arithmetic, elementary and special functions, comparisons, bits, casts and complex numbers."""

import math
from functools import partial

import torch
from harness import case, fails, mask, odd, rand, randint, randn, rows
from torch import special

aten = torch.ops.aten

EXTREMES = torch.tensor([0.0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2.5, -2.5, 8, 1000, math.inf, -math.inf, math.nan])
INTEGERS = torch.tensor([0, 1, -1, 2, -2, 7, -7, 100])
DIVISORS = torch.tensor([[1], [-1], [2], [-3]])


def each(*functions):
    return lambda *operands: [function(*operands) for function in functions]


ANYWHERE = each(
    *(
        torch.neg,
        torch.abs,
        torch.sign,
        torch.sgn,
        torch.exp,
        torch.exp2,
        torch.expm1,
        torch.sin,
        torch.cos,
        torch.atan,
    ),
    *(torch.sinh, torch.cosh, torch.tanh, torch.asinh, torch.erf, torch.erfc, torch.square, torch.sinc, torch.deg2rad),
)
BELOW_ONE = each(
    *(
        torch.reciprocal,
        torch.sqrt,
        torch.rsqrt,
        torch.log,
        torch.log2,
        torch.log10,
        torch.log1p,
        torch.tan,
        torch.asin,
    ),
    *(torch.acos, torch.atanh, torch.erfinv, torch.logit, lambda x: torch.acosh(x + 1)),
)
ROUNDING = each(torch.floor, torch.ceil, torch.round, torch.trunc)
TESTS = each(torch.isnan, torch.isinf, torch.isfinite, torch.isposinf, torch.isneginf, torch.signbit, torch.logical_not)
for functions in ANYWHERE, BELOW_ONE:
    case(functions, rand(2, 3) * 0.8 + 0.1)
    case(functions, rand(dtype=torch.float64))
    case(functions, rand(2, 0))
    case(functions, EXTREMES[:-4], gradient=False)
    case(functions, randint(0, 3, 4, dtype=torch.int32))
    case(functions, rand(5, dtype=torch.bfloat16), gradient=False)
case(lambda x: odd(x).abs().exp().log1p(), rows(randn(3, 2, 4)))
case(each(torch.abs, torch.sign, torch.exp, torch.log, torch.sqrt, torch.tanh), EXTREMES, gradient=False)
case(torch.angle, EXTREMES[2:])
case(each(ROUNDING, TESTS, torch.nan_to_num), EXTREMES)
case(each(ROUNDING, TESTS, torch.abs, torch.sign), INTEGERS.to(torch.int8))
case(each(TESTS, torch.frexp), EXTREMES.half(), gradient=False)
case(each(torch.frac, torch.frexp, partial(torch.round, decimals=1), partial(torch.round, decimals=-1)), randn(9) * 20)
for dtype in torch.float32, torch.float64:
    case(
        lambda x, y: (x.log2().floor(), y.log10().floor()),
        2.0 ** torch.arange(60).to(dtype),
        10.0 ** torch.arange(10).to(dtype),
    )

case(each(torch.lgamma, torch.digamma, partial(torch.polygamma, 0), partial(torch.polygamma, 2)), rand(5) * 4 + 0.5)
case(each(torch.lgamma, torch.digamma), torch.tensor([0.0, -0.0, -1, -2.5]), gradient=False)
case(each(torch.i0, special.i0e, special.i1, special.i1e, special.ndtri, special.entr, special.log_ndtr), rand(5))
case(special.erfcx, torch.tensor([-2, 0, 3, 19, 21, 1e3], dtype=torch.float64), gradient=False)
for kind in "j0", "j1", "y0", "y1":
    case(getattr(special, f"bessel_{kind}"), rand(4) * 4 + 0.5, gradient=False)
for name in "i0", "i1", "k0", "k1":
    case(getattr(special, f"modified_bessel_{name}"), rand(4) + 0.5, gradient=False)
case(each(special.scaled_modified_bessel_k0, special.scaled_modified_bessel_k1), randn(6), gradient=False)
case(lambda a, x: each(torch.igamma, torch.igammac, special.zeta)(a.detach(), x), rand(2, 1) + 2, rand(3) + 1)

ARITHMETIC = each(torch.add, torch.sub, torch.mul, torch.div, partial(torch.add, alpha=3), partial(torch.rsub, alpha=2))
DIVISION = each(
    *(torch.remainder, torch.fmod, partial(torch.div, rounding_mode="floor"), partial(torch.div, rounding_mode="trunc"))
)
CHOICES = each(torch.maximum, torch.minimum, torch.fmax, torch.fmin)
COMPARISONS = each(torch.eq, torch.ne, torch.lt, torch.le, torch.gt, torch.ge)
LOGIC = each(torch.logical_and, torch.logical_or, torch.logical_xor)
BITS = each(torch.bitwise_and, torch.bitwise_or, torch.bitwise_xor)
case(each(ARITHMETIC, DIVISION, CHOICES), randn(2, 1, 3), rand(4, 1) + 0.5)
case(lambda x, y: ARITHMETIC(odd(x), y), rows(randn(3, 4)), rows(rand(3, 1) + 1))
case(lambda x, y, z: (odd(x) * odd(y) + z, odd(x) - y), randn(2, 3, 4), randn(2, 3, 4), randn(3, 1))
case(ARITHMETIC, randn(0, 3), randn(3))
case(each(ARITHMETIC, DIVISION, COMPARISONS, torch.floor_divide), INTEGERS, DIVISORS)
case(each(ARITHMETIC, DIVISION, CHOICES, COMPARISONS, LOGIC), EXTREMES, EXTREMES[:, None], gradient=False)
case(lambda x: (x // 0.1, 1 // x, x % 0.3, 2 % x, 2 - x, 2 / x, x * 1), torch.tensor([1, 0.1, -0.7]), gradient=False)
case(lambda x: [ARITHMETIC(x, 2), DIVISION(x, -1.5), COMPARISONS(x, 0.5)], randn(5))
case(lambda x: [op(x, 3) for op in (aten.add.Scalar, aten.sub.Scalar, aten.mul.Scalar, aten.div.Scalar)], randn(3))
case(lambda x: aten.div.Scalar_mode(x, 3, rounding_mode="floor"), INTEGERS)
fails("division by zero", torch.floor_divide, INTEGERS, INTEGERS)

# Promotion: by kind, by rank, and with 16-bit floats computed in float32.
case(each(ARITHMETIC, COMPARISONS), INTEGERS.int(), torch.tensor(2.5, dtype=torch.float64))
case(each(ARITHMETIC, COMPARISONS), randn(3), randn(dtype=torch.float64))
case(each(ARITHMETIC, COMPARISONS), randint(0, 255, 6, dtype=torch.uint8), randint(-99, -1, 6, dtype=torch.int8))
case(lambda x: (x + 200, x - 200, -x, x * 2.5, x / 2, x > 99.5, ~x, x.abs()), randint(0, 255, 6, dtype=torch.uint8))
case(each(torch.add, torch.mul, torch.div, CHOICES, COMPARISONS, LOGIC, BITS), mask(6), mask(2, 1))
case(lambda x: (x + 1, x * 0.5, ~x, x == 1, x.sign()), mask(6))
case(lambda x: x * 1e5, torch.tensor([0.01, -0.5], dtype=torch.float16), gradient=False)
case(ARITHMETIC, randn(4, dtype=torch.bfloat16), rand(4, dtype=torch.float16) + 1, gradient=False)
DTYPES = (
    torch.bool,
    torch.uint8,
    torch.int16,
    torch.int64,
    torch.float16,
    torch.bfloat16,
    torch.float64,
    torch.complex64,
)
case(lambda x: [x.to(first).to(second) for first in DTYPES for second in DTYPES[:-1:2]], rand(4) * 3, gradient=False)
case(lambda x: x.double().exp().half(), rows(randn(2, 3)))
fails("float8", lambda x: x.to(torch.float8_e5m2).float(), randn(2))

case(lambda x: [x**e for e in (0, 1, 2, 3, 0.5, -0.5, -1, -2, 1.7)] + [2**x], rand(4) + 0.5)
case(torch.pow, rand(3, 1) + 0.5, randn(4))
case(torch.pow, EXTREMES, EXTREMES[:, None], gradient=False)
case(torch.pow, INTEGERS, DIVISORS)
case(each(torch.atan2, torch.hypot, torch.copysign, torch.logaddexp, torch.logaddexp2), randn(3, 1), randn(4))
case(each(torch.xlogy, special.xlog1py), torch.tensor([0.0, 2]), rand(3, 1))
case(each(torch.copysign, torch.nextafter, torch.heaviside), EXTREMES[2:], EXTREMES[:, None], gradient=False)
case(
    lambda x, y: torch.nextafter(x, y).view(torch.int16),
    EXTREMES[2:-1].half(),
    EXTREMES[:-1, None].half(),
    gradient=False,
)
case(
    lambda x: (torch.isclose(x, x + 1e-7), x * torch.allclose(EXTREMES, EXTREMES * (1 + 1e-7), equal_nan=True)),
    randn(4),
)
case(torch.ldexp, randn(4), randint(0, 5, 4))
case(each(torch.addcmul, partial(torch.addcdiv, value=0.3), torch.lerp), randn(3), randn(2, 1), rand(3) + 0.5)
case(lambda x: (x.clamp(-0.5, 0.5), x.clamp(min=0), x.clamp(1, -1), x.clamp_min(0), x.clamp_max(1)), EXTREMES)
case(lambda x, low, high: (x.clamp(low, high), x.clamp(max=high)), rows(randn(4, 3)), randn(3), randn())
case(lambda x: x.clamp(min=0.5), INTEGERS)
case(
    lambda c, x, y: (torch.where(c, x, y), torch.where(c, x, 2), torch.where(c, 1, 0.5)), mask(3, 1), randn(4), randn()
)
case(lambda x, c, y: (x.masked_fill(c, -math.inf), x.masked_fill(c, y)), rows(randn(3, 4)), mask(4), randn())
case(lambda x, c: x.masked_fill(c, 2.7), INTEGERS, mask(2, 8))

case(lambda x, y: (BITS(x, y), BITS(x, 5), x & y, ~x, torch.gcd(x, y), torch.lcm(x, y)), INTEGERS * 6, DIVISORS * 4)
case(torch.gcd, torch.tensor([7540113804746346429]), torch.tensor([4660046610375530309]))
for dtype in torch.int64, torch.int8, torch.uint8:
    SHIFTS = each(torch.bitwise_left_shift, torch.bitwise_right_shift, lambda x, y: (x << y, x >> y, x << 1))
    case(SHIFTS, INTEGERS.to(dtype), torch.tensor([[0], [3], [7], [8], [64]]).to(dtype))

COMPLEX = randn(2, 3, dtype=torch.complex64)
case(
    each(
        torch.abs, torch.angle, torch.sgn, torch.real, torch.imag, torch.conj, torch.conj_physical, torch.view_as_real
    ),
    COMPLEX,
)
case(
    each(torch.exp, torch.log, torch.log2, torch.sqrt, torch.tanh, torch.sigmoid, torch.sin, torch.reciprocal), COMPLEX
)
case(
    lambda z, x: (ARITHMETIC(z, x), z * 2j, x * 1j, z**2, z**x, z.conj().imag, z == x, z.bool(), z.isinf()),
    COMPLEX,
    randn(3),
)
case(each(torch.complex, torch.polar), rand(2, 1), randn(3))
case(lambda x, z: torch.view_as_real(torch.view_as_complex(x) * z).flatten(1), rows(randn(4, 3, 2)), COMPLEX[0])
