"""Elementwise ops: every dtype, the awkward values, broadcasting and errors."""

import numpy as np
import tensorflow as tf
from dtypes import (
    COMPLEXES,
    EACH_SIZE,
    FLOATS,
    INTEGERS,
    NUMBERS,
    SIGNED,
    WIDE_FLOATS,
    Array,
    array,
    extremes,
    f32,
    f64,
    i32,
    strings,
    supported,
)
from recorder import CLOSE, EXACT, Cases, close

ANYWHERE = (-4.0, 4.0)
POSITIVE = (0.1, 9.0)
WITHIN_ONE = (-0.95, 0.95)
DOMAINS = {
    ANYWHERE: "Abs Neg Sign Square Exp Expm1 Sin Cos Atan Sinh Cosh Tanh Asinh Erf Erfc Floor Ceil Round Rint IsFinite"
    " IsInf IsNan Invert PopulationCount LogicalNot Conj",
    POSITIVE: "Sqrt Rsqrt Reciprocal Inv Log Log1p Lgamma Digamma",
    WITHIN_ONE: "Tan Asin Acos Atanh Erfinv",
    (0.01, 0.99): "Ndtri",
    (1.1, 9.0): "Acosh",
}
TOTAL = "Add AddV2 Sub Mul MulNoNan Maximum Minimum SquaredDifference Atan2 BitwiseAnd BitwiseOr BitwiseXor"
COMPARISONS = "Equal NotEqual Less LessEqual Greater GreaterEqual"
DIVISIONS = "Div RealDiv DivNoNan FloorDiv FloorMod Mod TruncateDiv TruncateMod Xdivy"
GRADIENTS = "SqrtGrad RsqrtGrad ReciprocalGrad InvGrad TanhGrad SigmoidGrad"


def _dtypes(op: str) -> list[tf.DType]:
    if op.startswith("Logical"):
        return [tf.bool]
    # TensorFlow registers Acos for integers by accident: no other function of its kind has them.
    return [dtype for dtype in supported(op) if op != "Acos" or not dtype.is_integer]


def _awkward(dtype: tf.DType) -> Array:
    """Without the largest floats, whose reciprocals are subnormal: TensorFlow flushes those to zero."""
    values = extremes(dtype)
    return array(values[np.abs(values) != dtype.max], dtype) if dtype.is_floating else values


def _unary(c: Cases) -> None:
    for (low, high), ops in DOMAINS.items():
        for op in ops.split():
            for dtype in _dtypes(op):
                c.op(op, c.random([37 if dtype == tf.float32 else 5], dtype, low, high))
                if dtype in WIDE_FLOATS or dtype.is_integer:
                    c.op(op, _awkward(dtype))
    for op in ["Exp", "Tanh", "Expm1"]:
        c.op(op, f32([-200, -88, -87, -20, -1e-6, 1e-6, 9.5, 20, 88.5, 89, 200]))
    c.op("Log", f32([2e-38, 1e-20, 0.9999, 1.0001, 1e20, 3.4e38]))
    for op in ["Round", "Rint", "Floor", "Ceil"]:
        c.op(op, f32([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 8388607.5, 1e20]), check=EXACT)
    for op in ["Lgamma", "Digamma"]:
        c.op(op, f64([-3.3, -2, -0.25, 1e-5, 150]))
    for op in ["Log1p", "Expm1", "Sign"]:
        c.op(op, array([0, 1e-9 + 2e-9j, -0.25 + 0.125j], tf.complex128))
    c.op("Neg", c.random([0, 3]))
    c.op("Neg", f32(2))
    c.op_fails("Exp", i32([1]))
    c.op_fails("Neg", strings([b"a"]))


def _binary(c: Cases) -> None:
    for op in f"{TOTAL} {COMPARISONS} LogicalAnd LogicalOr LeftShift RightShift".split():
        for dtype in _dtypes(op):
            check = close(4) if dtype.is_complex else CLOSE
            c.op(op, c.random([2, 3], dtype), c.random([3], dtype), check=check)
            if dtype in WIDE_FLOATS or dtype.is_integer:
                c.op(op, _awkward(dtype)[:, None], _awkward(dtype))
    for op in ["Xlogy", "Xlog1py", "Pow"]:
        for dtype in supported(op):
            c.op(op, c.random([2, 3], dtype, 1, 3), c.random([3], dtype, 1, 3), check=close(4))
        c.op(op, _awkward(tf.float32)[:, None], _awkward(tf.float32))
    c.op("Pow", f32([[-3], [0.1], [np.nan], [-np.inf]]), f32([2, 3]))
    c.op("Pow", array([0, 2j], tf.complex64)[:, None], array([0, 2], tf.complex64))
    for dtype in WIDE_FLOATS:
        for op in ["Igamma", "Igammac"]:
            c.op(op, array([[-1], [0.5], [7], [np.nan]], dtype), array([-1, 0.25, 3, 40], dtype))
    for dtype in SIGNED:
        c.op("Pow", array([-3, -1, 0, 2, 7], dtype)[:, None], array([0, 1, 5, 70], dtype))
        c.op_fails("Pow", array([2], dtype), array([-1], dtype))
    for op in GRADIENTS.split():
        for dtype in supported(op):
            c.op(op, c.random([5], dtype, 0.5, 1.5), c.random([5], dtype, -1, 1), check=close(2))
        c.op(op, *np.meshgrid(_awkward(tf.float32), _awkward(tf.float32)))
        c.op_fails(op, c.random([2]), c.random([3]))


def _complex_infinities(c: Cases) -> None:
    """TensorFlow's vector code gives other answers for products, quotients and roots, so those go one by one."""

    def one_by_one(op: str, *inputs: Array) -> None:
        def whole(*xs: tf.Tensor) -> tf.Tensor:
            return getattr(tf.raw_ops, op)(**dict(zip("xy", xs, strict=False)))

        def model(*xs: tf.Tensor) -> tf.Tensor:
            return tf.map_fn(lambda each: whole(*each), xs, fn_output_signature=xs[0].dtype)

        c.graph_like(op, whole, model, *inputs)

    parts = [0.0, 1.5, -1.0, np.inf, -np.inf, np.nan]
    for dtype in COMPLEXES:
        z = array([complex(real, imag) for real in parts for imag in parts], dtype)
        x, y = np.repeat(z, len(z)), np.tile(z, len(z))
        for op in "Neg Rsqrt Exp Expm1 Log Log1p Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh".split():
            c.op(op, z)
        for op in ["ComplexAbs", "Angle"]:
            c.op(op, z, Tout=dtype.real_dtype)
        for op in ["Pow", "Xlogy", "Xlog1py"]:
            c.op(op, z[:, None], z)
        for op in ["Sign", "Square", "Sqrt", "Reciprocal"]:
            one_by_one(op, z)
        for op in ["Mul", "MulNoNan", "RealDiv", "DivNoNan", "SquaredDifference", "Xdivy"]:
            one_by_one(op, x, y)
    c.op("Expm1", array([88.5, 89], tf.complex64))


def _divisions(c: Cases) -> None:
    for op in DIVISIONS.split():
        for dtype in supported(op):
            signs = [1, 1, 1] if dtype.is_unsigned else [1, -1, 1]
            c.op(op, c.random([4, 1], dtype), array(np.multiply([2, 4, 7], signs), dtype))
            if dtype.is_integer:
                values = extremes(dtype)
                c.op(op, values[:, None], values[values != 0])
                c.op_fails(op, array([1, 2], dtype), array([1, 0], dtype))
            elif dtype in WIDE_FLOATS:
                c.op(op, _awkward(dtype)[:, None], _awkward(dtype))
    c.op("FloorDiv", c.random([0], tf.int32), i32(0))
    for op in ["DivNoNan", "MulNoNan", "Xdivy"]:
        c.op(op, array([1 + 2j, 0, 0], tf.complex64), array([0, 0, 3j], tf.complex64))


def _broadcasting(c: Cases) -> None:
    pairs: list[tuple[list[int], list[int]]] = [
        ([], []),
        ([70], [70]),
        ([70], []),
        ([1, 1], [5]),
        ([1], [1, 1]),
        ([4, 1], [1, 5]),
        ([3, 19], [3, 1]),
        ([2, 1, 3, 1], [4, 1, 2]),
        ([2, 3, 4], [3, 4]),
        ([0], [1]),
        ([0, 1], [3]),
        ([2, 0], [2, 0]),
    ]
    for a, b in pairs:
        for op in ["Sub", "Less"]:
            c.op(op, c.random(a), c.random(b), check=EXACT)
            c.op(op, c.random(b), c.random(a), check=EXACT)
        c.op("Add", c.random(a, tf.string), c.random(b, tf.string))
    # Many short rows, for which the smaller operand is stretched first; and two for which it cannot be.
    for a, b in [
        ([96, 12], [12]),
        ([2, 40, 4, 4], [2, 1, 4, 1]),
        ([5, 64, 2], [64, 1]),
        ([600, 2], [1, 2]),
        ([301, 3], [301, 1]),
        ([401, 2], [2]),
    ]:
        large, small = f32(c.random(a, tf.int8)), f32(c.random(b, tf.int8))
        c.op("Sub", large, small, check=EXACT)
        c.op("Less", small, large)
    c.op_fails("AddV2", c.random([2, 3]), c.random([2]))
    c.op_fails("AddV2", c.random([0]), c.random([2]))
    for op in ["Equal", "NotEqual"]:
        c.op(op, i32([1, 2]), i32([1, 2, 3]), incompatible_shape_error=False)
        c.op(op, i32([1, 2]), i32([1]), incompatible_shape_error=False)
        c.op_fails(op, i32([1, 2]), i32([1, 2, 3]))


def _casts(c: Cases) -> None:
    for source in [*NUMBERS, tf.bool]:
        for target in [*NUMBERS, tf.bool]:
            c.op("Cast", c.random([4], source, 0 if target.is_unsigned else -99, 99), DstT=target, check=EXACT)
    for source in INTEGERS:
        for target in [tf.int8, tf.uint16, tf.int32, tf.uint64, tf.float16, tf.float32, tf.bool]:
            c.op("Cast", extremes(source), DstT=target, check=EXACT)
    for source in FLOATS:
        for target in [*FLOATS, tf.int32, tf.int64, tf.bool]:
            c.op("Cast", extremes(source), DstT=target, check=EXACT)
    # For other narrowing pairs TensorFlow ignores Truncate, or clears the wrong bits.
    for source, target in [
        (tf.float32, tf.float16),
        (tf.float32, tf.bfloat16),
        (tf.float32, tf.float64),
        (tf.float64, tf.float16),
        (tf.float64, tf.float32),
        (tf.complex128, tf.complex64),
    ]:
        c.op("Cast", c.random([9], source), DstT=target, Truncate=True, check=EXACT)
    c.op("Cast", f32([-1, -130.5, 300]), DstT=tf.uint8)
    c.op("Cast", f64([1e19, 3e9]), DstT=tf.uint64)
    c.op("Cast", array([0, 1j, 1], tf.complex64), DstT=tf.bool)
    c.op("Cast", strings([b"a"]), DstT=tf.string)
    c.op_fails("Cast", strings([b"1"]), DstT=tf.int32)
    for shape, source, target in [
        ([3], tf.float32, tf.int32),
        ([], tf.float64, tf.uint16),
        ([2, 4], tf.uint8, tf.int32),
        ([2], tf.float32, tf.complex64),
        ([0, 2], tf.int32, tf.int64),
    ]:
        c.op("Bitcast", c.random(shape, source), type=target, check=EXACT)
    c.op_fails("Bitcast", c.random([3], tf.uint8), type=tf.int32)


def _complex_parts(c: Cases) -> None:
    for real, whole in zip(WIDE_FLOATS, COMPLEXES, strict=True):
        c.op("Complex", c.random([2, 1], real), c.random([3], real), Tout=whole, check=EXACT)
        for op in ["ComplexAbs", "Real", "Imag", "Angle"]:
            c.op(op, c.random([5], whole), Tout=real)


def _selections(c: Cases) -> None:
    for dtype in EACH_SIZE:
        for condition in [[], [3], [3, 7]]:
            c.op("Select", c.random(condition, tf.bool), c.random([3, 7], dtype), c.random([3, 7], dtype), check=EXACT)
        for shapes in [([19], [19], []), ([19], [], [19]), ([19], [], []), ([3, 1], [2], []), ([], [2], [3, 1])]:
            c.op("SelectV2", c.random(shapes[0], tf.bool), *(c.random(s, dtype) for s in shapes[1:]), check=EXACT)
    c.op("SelectV2", c.random([0], tf.bool), f32(1), f32([2]))
    c.op("SelectV2", [[True]], f32(1), f32(2))
    c.op_fails("SelectV2", [True, False], c.random([3]), f32(0))
    c.op_fails("Select", [True, False], c.random([3, 2]), c.random([3, 2]))
    c.op_fails("Select", True, c.random([3]), f32(0))


def _compounds(c: Cases) -> None:
    for dtype in supported("AddN"):
        c.op("AddN", [c.random([2, 2], dtype, 0, 9) for _ in range(3)])
    for count in [1, 2, 11]:
        c.op("AddN", [c.random([9]) for _ in range(count)])
    for dtype, large in ((tf.float16, 2048), (tf.bfloat16, 256)):  # Adding 1 to these rounds back to them.
        for count in [3, 9, 10, 17, 18]:
            c.op("AddN", [array([large], dtype), *[array([1], dtype)] * (count - 1)], check=EXACT)
    c.op_fails("AddN", [c.random([2]), f32(1)])
    for dtype in supported("ClipByValue"):
        c.op("ClipByValue", c.random([9], dtype), array(2, dtype), array(5, dtype), check=EXACT)
    c.op("ClipByValue", c.random([5]), c.random([5]), c.random([5]))
    c.op("ClipByValue", c.random([9], tf.complex64), array(-2 - 5j, tf.complex64), array(3 + 1j, tf.complex64))
    c.op("ClipByValue", c.random([5]), f32(0), c.random([5]))
    c.op("ClipByValue", extremes(tf.float32), f32(-1), f32(1))
    c.op_fails("ClipByValue", c.random([2, 3]), c.random([3]), f32(1))


def add_cases(c: Cases) -> None:
    for add in [
        _unary,
        _binary,
        _complex_infinities,
        _divisions,
        _broadcasting,
        _casts,
        _complex_parts,
        _selections,
        _compounds,
    ]:
        add(c)
