"""Special functions, fake quantisation, and what ops do with subnormals and NaN."""

import itertools
from typing import Any

import numpy as np
import tensorflow as tf
from dtypes import COMPLEXES, FLOATS, SIGNED, WIDE_FLOATS, array, extremes, f32, f64, i32, supported
from recorder import EXACT, Cases, close

NAN = np.nan


def add_functions(c: Cases) -> None:
    def positive(dtype: tf.DType) -> Any:
        return c.random([6], dtype, 0.2, 6)

    for kind in ("I0", "I0e", "I1", "I1e", "J0", "J1", "K0", "K0e", "K1", "K1e", "Y0", "Y1"):
        for dtype in supported(f"Bessel{kind}"):
            c.op(f"Bessel{kind}", positive(dtype))
        c.op(f"Bessel{kind}", f64([0, -1.5, 30, NAN]))
    for dtype in WIDE_FLOATS:
        for op in ("IgammaGradA", "RandomGammaGrad"):
            c.op(op, positive(dtype), positive(dtype), check=close(10))
        c.op("Polygamma", array([[0], [1], [3], [0.5]], dtype), positive(dtype))
        c.op("Zeta", array([[0.5], [1], [2.5]], dtype), positive(dtype))
        c.op("Betainc", positive(dtype), array(2, dtype), array([0, 0.1, 0.5, 0.9, 1, 2], dtype))
        c.op("NextAfter", array([[1], [-2.5], [np.inf], [NAN]], dtype), extremes(dtype), check=EXACT)
    c.op_fails("Betainc", f32([1, 2]), f32([1]), f32(0.5))
    for dtype in supported("Cross"):
        c.op("Cross", c.random([2, 3], dtype), c.random([2, 3], dtype), check=close(40))
    c.op_fails("Cross", f32([1, 2]), f32([1, 2]))
    for dtype in supported("EuclideanNorm"):
        c.op("EuclideanNorm", c.random([2, 3], dtype, -5, 5), [1], keep_dims=True, check=close(2))
    c.op("EuclideanNorm", f32([-3, 4]), i32([]))
    c.op("EuclideanNorm", c.random([0, 2]), [0])


def add_quantization(c: Cases) -> None:
    x, gradient = c.random([20, 3]), f32(c.random([20, 3], tf.int32))
    for bits, narrow, (low, high) in itertools.product((2, 8), (False, True), ((-6, 6), (-0.1, 3.3), (1, 2), (0, 0))):
        attrs: dict[str, Any] = {"num_bits": bits, "narrow_range": narrow}
        if low < high:
            c.op("FakeQuantWithMinMaxArgs", x, min=float(low), max=float(high), **attrs)
            c.op("FakeQuantWithMinMaxArgsGradient", gradient, x, min=float(low), max=float(high), **attrs)
        for kind, ends in (("", (low, high)), ("PerChannel", ([low, -4, -9], [high, 0, -1]))):
            c.op(f"FakeQuantWithMinMaxVars{kind}", x, *map(f32, ends), **attrs)
            c.op(f"FakeQuantWithMinMaxVars{kind}Gradient", gradient, x, *map(f32, ends), **attrs)
    c.op_fails("FakeQuantWithMinMaxArgs", x, min=1.0, max=1.0)
    c.op_fails("FakeQuantWithMinMaxArgs", x, num_bits=17)
    c.op_fails("FakeQuantWithMinMaxVarsPerChannel", x, f32([0]), f32([1]))


def add_subnormals(c: Cases) -> None:
    """TensorFlow takes them as zero, but for those of float16."""
    for dtype, tiny in ((tf.float32, 1e-40), (tf.float64, 1e-310), (tf.float16, 1e-6)):
        x = array([tiny, -tiny, 1000 * tiny], dtype)
        c.op("Mul", x, array([[100], [0.001]], dtype))
        c.op("AddV2", x, x)
        c.op("Greater", x, array(0, dtype))
        c.op("Log", x[:2])
        c.op("Sum", x[::2], [0])
    c.op("Cast", f64([1e-40]), DstT=tf.float32)
    c.op("Reciprocal", f32([3e38]))
    # Large enough to be split among threads.
    c.graph("product", lambda x: tf.reduce_max(tf.fill([512, 512], x) @ tf.fill([512, 512], 1e30)), f32(1e-40))


def add_edges(c: Cases) -> None:
    columns = [[NAN, 3, 3, NAN], [1, NAN, 1, NAN], [2, 1, NAN, NAN]]
    for dtype, op in itertools.product(FLOATS, ("SegmentMin", "SegmentMax")):
        c.op(op, array(np.transpose(columns).ravel(), dtype), i32(np.repeat(range(4), 3)))
        c.op(f"Unsorted{op}", array(np.tile(columns, [1, 5]), dtype), [1, 1, 1], 2)
    for source, target in itertools.product([*FLOATS, *COMPLEXES, tf.int64], repeat=2):
        if (source, target) != (tf.float64, tf.complex64):  # There TensorFlow drops every digit.
            c.op("Cast", c.random([8], source, -1e4, 1e4), DstT=target, Truncate=True)
    c.op("Cast", extremes(tf.float32), DstT=tf.bfloat16, Truncate=True)
    c.op_fails("Acos", i32([1]))
    c.op("ClipByValue", f32([-5, 1, 5, NAN]), f32(NAN), f32([2, NAN, NAN, 2]))
    c.op_fails("Range", f32(2), f32(2), f32(NAN))
    c.op("MatrixInverse", f32([[4, 1], [1, NAN]]))
    c.op_fails("MatrixInverse", f32([[NAN, 0], [0, 1]]))


def add_odds(c: Cases) -> None:
    for dtype in (*WIDE_FLOATS, *SIGNED, tf.bool, tf.string):
        c.op("ToBool", c.random([], dtype))
    for x in (f32(0), f32([0]), f32([]), b""):
        c.op("ToBool", x)
    c.op("Print", f32([1, 2]), [i32(3), "text"], first_n=0)
    c.op("CheckNumericsV2", f32([1, 2]), message="")
    c.op_fails("CheckNumericsV2", f32([1, -np.inf]), message="")
    for op in ("DeepCopy", "GuaranteeConst"):
        c.op(op, c.random([2, 3]))
    c.op("Empty", [2, 3], dtype=tf.int64, init=True)
    for op in ("InplaceUpdate", "InplaceAdd", "InplaceSub"):

        def update(x: tf.Tensor, rows: tf.Tensor, values: tf.Tensor, op: str = op) -> Any:
            return getattr(tf.raw_ops, op)(x=tf.raw_ops.DeepCopy(x=x), i=rows, v=values)

        c.graph(op, update, c.random([3, 2]), [-1, 0, 3], c.random([3, 2]))
        c.graph_fails(op, update, c.random([3, 2]), [0], c.random([1, 3]))
    c.op("UnicodeScript", [[97, 0x4E00, 0x3B1], [32, -1, 0x110000]])


def add_symmetric_quantization(c: Cases) -> None:
    op = "QuantizeAndDequantizeV4"
    for dtype in WIDE_FLOATS:
        x, gradient = c.random([2, 3, 4], dtype, -2, 3), c.random([2, 3, 4], dtype)
        for axis, low, high in [(-1, -1, 2), (-1, -3, 0.5), (1, [-1, 0, -2], [1, 2, 0.25])]:
            ends = array(low, dtype), array(high, dtype)
            for given, signed in itertools.product([False, True], repeat=2):
                c.op(op, x, *ends, axis=axis, range_given=given, signed_input=signed, num_bits=4)
            c.op(f"{op}Grad", gradient, x, *ends, axis=axis)
    halves = f32([-200, -2.5, -0.5, 0.5, 1.5, 2.5, 200])
    for mode, narrow in itertools.product(["HALF_UP", "HALF_TO_EVEN"], [False, True]):
        c.op(op, halves, -128.0, 127.0, range_given=True, round_mode=mode, narrow_range=narrow)
    c.op("QuantizeAndDequantizeV2", halves, 0.0, 0.0)
    c.op(op, f32([0, 0]), 0.0, 0.0)
    c.op(op, f32([]), 0.0, 0.0)
    c.op_fails(op, halves, 1.0, 0.0, range_given=True)
    c.op_fails(op, halves, 0.0, 1.0, axis=1)
    c.op_fails(op, halves, 0.0, 1.0, num_bits=0)


def add_cases(c: Cases) -> None:
    add_functions(c)
    c.check = EXACT
    for add in (add_quantization, add_subnormals, add_edges, add_odds):
        add(c)
    add_symmetric_quantization(c)
