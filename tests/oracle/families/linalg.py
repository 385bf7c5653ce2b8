"""Einsum, diagonals, decompositions and Fourier transforms."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from dtypes import COMPLEXES, WIDE_FLOATS, Array, array, f32, i32, i64, supported
from recorder import CLOSE, EXACT, Cases, close


def einsums(c: Cases) -> None:
    sizes = {"a": 2, "b": 3, "c": 4, "d": 2, "e": 1, "z": 0}
    equations = """ab->ba ab-> abc->b aa->a aa-> aba->ba a->aa ab->aab -> az->a ab,bc->ac ab,cb->ca ba,bc->ac a,a->
        ,a->a a,b->ab dab,dbc->dac abd,cbd->dca abc,bcd->ad ab,cd->ad aab,bc->ac ab,ab->ab a,b->aba aeb,be->ae
        az,zb->ab"""
    for equation in equations.split():
        shapes = [[sizes[label] for label in term] for term in equation.split("->")[0].split(",")]
        c.op("Einsum", [c.random(shape, tf.int32) for shape in shapes], equation=equation)
    for dtype in supported("Einsum"):
        c.op("Einsum", [c.random([2, 3, 2], dtype, 0, 2), c.random([3, 2], dtype, 0, 2)], equation="abd,bc->ca")
    broadcasts: list[tuple[str, list[list[int]]]] = [
        ("...ab,...bc->...ac", [[2, 1, 2, 3], [3, 3, 2]]),
        ("a...b,b->...a", [[2, 3, 2, 4], [4]]),
        ("...a,...a->a...", [[3], [2, 3]]),
        ("...a->...", [[2, 2, 3]]),
        ("...a->a", [[3]]),
    ]
    for equation, shapes in broadcasts:
        c.op("Einsum", [c.random(shape, tf.int64) for shape in shapes], equation=equation)
    for equation in ("ab", "a->a", "abc->a", "aa->a", "ab,ab->a", "...a->a"):
        c.op_fails("Einsum", [c.random([2, 3])], equation=equation)
    c.op_fails("Einsum", [c.random([2, 3]), c.random([1, 3])], equation="ab,ab->a")
    c.op_fails("Einsum", [c.random([2, 3]), c.random([3, 3])], equation="...b,...b->...")


def diagonals(c: Cases) -> None:
    c.check = EXACT
    for dtype in supported("Diag"):
        c.op("Diag", c.random([3], dtype))
        c.op("DiagPart", c.random([2, 2], dtype))
    c.op("Diag", c.random([2, 3]))
    c.op("Diag", c.random([0]))
    c.op("DiagPart", c.random([2, 3, 2, 3], tf.int32))
    c.op_fails("Diag", 1.0)
    for shape in ([2], [2, 3]):
        c.op_fails("DiagPart", c.random(shape))

    def small(*shape: int) -> Array:
        return c.random(shape, tf.int32)

    for align in ("LEFT_LEFT", "LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT"):
        for k, packed in ((1, [3]), ([-2], [1]), ([-1, 2], [4, 3]), ([2, 3], [2, 2]), ([-2, -1], [2, 2])):
            c.op("MatrixDiagV3", small(2, *packed), k, 3, 4, 77, align=align)
            c.op("MatrixDiagPartV3", small(2, 3, 4), k, 77, align=align)
            c.op("MatrixSetDiagV3", small(2, 3, 4), small(2, *packed), k, align=align)
    for dtype in (tf.bool, tf.float16, tf.float64, tf.complex128):
        c.op("MatrixDiagV3", c.random([2], dtype), 0, -1, -1, c.random([], dtype))
        c.op("MatrixDiagPartV3", c.random([3, 2], dtype), [-1, 1], c.random([], dtype))
        c.op("MatrixSetDiagV3", c.random([3, 2], dtype), c.random([2], dtype), 0)
        c.op("MatrixBandPart", c.random([2, 3], dtype), 0, -1)
    for k, rows, columns in ((-1, -1, -1), (2, -1, -1), (1, 4, -1), (-1, -1, 5)):
        c.op("MatrixDiagV3", small(2), k, rows, columns, 0)
    c.op("MatrixDiagV3", small(0), 0, -1, -1, 0)
    c.op("MatrixDiagPartV3", small(0, 3), 0, 0)
    for k, rows, columns in ((0, 1, -1), (0, 4, 4), ([1, 0], -1, -1), ([0, 2], -1, -1), ([0, 1, 2], -1, -1)):
        c.op_fails("MatrixDiagV3", small(2, 2), k, rows, columns, 0)
    for k in (3, -2, [1, 0], i32([])):
        c.op_fails("MatrixDiagPartV3", small(2, 3), k, 0)
    c.op_fails("MatrixDiagPartV3", small(3), 0, 0)
    c.op_fails("MatrixSetDiagV3", small(2, 3), small(3), 0)
    for below, above in ((0, 0), (-1, 0), (1, 2), (-1, -1), (5, 3)):
        c.op("MatrixBandPart", small(2, 5, 3), i64(below), i64(above))
    c.op("MatrixBandPart", small(0, 3), 0, 0)
    c.op_fails("MatrixBandPart", small(2, 3), 3, 0)
    c.op_fails("MatrixBandPart", small(3), 0, 0)


def well_conditioned(c: Cases, batch: Sequence[int], size: int, dtype: tf.DType) -> Array:
    return array(c.random([*batch, size, size], dtype, -1, 1) + 4 * np.eye(size), dtype)


def solvers(c: Cases) -> None:
    c.check = CLOSE
    for dtype in supported("MatrixSolve"):
        a, b = well_conditioned(c, [2], 3, dtype), c.random([2, 3, 2], dtype)
        shuffled = a[:, [2, 0, 1]]
        c.op("Cholesky", array(np.tril(a, -1) + 4 * np.eye(3), dtype))
        for op in ("MatrixDeterminant", "LogMatrixDeterminant"):
            c.op(op, shuffled[:, ::-1])
        for adjoint in (False, True):
            c.op("MatrixInverse", shuffled, adjoint=adjoint)
            c.op("MatrixSolve", shuffled, b, adjoint=adjoint)
            for lower in (False, True):
                c.op("MatrixTriangularSolve", a, b, lower=lower, adjoint=adjoint)
    c.op("MatrixInverse", well_conditioned(c, [], 2, tf.float16), check=close(2))
    c.op("MatrixSolve", well_conditioned(c, [], 20, tf.float32), c.random([20, 1]))
    c.op("MatrixTriangularSolve", well_conditioned(c, [2, 1], 2, tf.float32), c.random([3, 2, 1]))
    singular = f32([[1, 2], [2, 4]])
    # TensorFlow leaves the upper triangle unset if it fails.
    indefinite = f32([[[1, 2], [2, 1]], [[4, 0], [2, 5]]])
    c.graph("indefinite", lambda x: tf.linalg.band_part(tf.linalg.cholesky(x), -1, 0), indefinite)
    for op in ("MatrixDeterminant", "LogMatrixDeterminant"):
        c.op(op, singular)
    for op in ("Cholesky", "MatrixInverse", "MatrixDeterminant", "LogMatrixDeterminant", "SelfAdjointEigV2"):
        c.op(op, c.random([0, 2, 2]))
        c.op_fails(op, c.random([2, 3]))
        c.op_fails(op, c.random([2]))
    for op in ("Cholesky", "MatrixInverse", "MatrixDeterminant", "LogMatrixDeterminant"):
        c.op(op, c.random([2, 0, 0]))
    c.op_fails("MatrixInverse", singular)
    c.op_fails("MatrixSolve", singular, c.random([2, 1]))
    c.op("MatrixTriangularSolve", f32([[1, 0], [2, 0]]), c.random([2, 1]))
    for op in ("MatrixSolve", "MatrixTriangularSolve"):
        c.op(op, c.random([2, 2]), c.random([2, 0]))
        c.op_fails(op, c.random([2, 2]), c.random([3, 1]))
        c.op_fails(op, c.random([2, 2, 2]), c.random([3, 2, 1]))


def svd_product(x: tf.Tensor) -> list[tf.Tensor]:
    """Singular vectors are fixed only up to a phase, which cancels here."""
    s, u, v = tf.raw_ops.Svd(input=x)
    return [s, tf.matmul(u, v, adjoint_b=True)]


def eigen_product(x: tf.Tensor) -> list[tf.Tensor]:
    e, v = tf.raw_ops.SelfAdjointEigV2(input=x)
    return [e, tf.matmul(v * e[..., None, :], v, adjoint_b=True)]


def factorizations(c: Cases) -> None:
    c.check = close(10)
    for dtype in WIDE_FLOATS + COMPLEXES:
        for shape in ([2, 3, 3], [4, 2], [2, 4]):
            x = c.random(shape, dtype, -1, 1)
            c.op("Qr", x)
            c.op("Qr", x, full_matrices=True)
            c.op("Svd", x, compute_uv=False, fetch=[0])
            c.graph("svd", svd_product, x)
        c.op("SelfAdjointEigV2", c.random([2, 4, 4], dtype), compute_v=False, fetch=[0])
        c.graph("eigenvectors", eigen_product, c.random([2, 3, 3], dtype, -1, 1))
    for shape in ([3, 3], [4, 2], [2, 4]):
        c.op("Svd", c.random(shape, tf.float64))
        c.op("Svd", c.random(shape, tf.float64), full_matrices=True)
    c.op("SelfAdjointEigV2", c.random([4, 4], tf.float64))
    c.op("SelfAdjointEigV2", c.random([1, 1]))
    c.graph("large svd", svd_product, c.random([24, 18], tf.float32, -1, 1))
    c.op("Qr", c.random([3, 2], tf.float16))
    c.op("Svd", f32([[1, np.nan], [0, 1]]))
    c.op("Svd", c.random([2, 0]), full_matrices=True)
    for op in ("Qr", "Svd"):
        c.op(op, c.random([0, 3, 2]))
        c.op_fails(op, c.random([3]))


def transforms(c: Cases) -> None:
    c.check = close(10)
    for real, complex_ in zip(WIDE_FLOATS, COMPLEXES, strict=True):
        forward: dict[str, Any] = {"Tcomplex": complex_}
        inverse: dict[str, Any] = {"Treal": real}
        for length in (1, 2, 7, 12, 37):
            for op in ("FFT", "IFFT"):
                c.op(op, c.random([2, length], complex_, -1, 1))
            c.op("RFFT", c.random([length + 1], real, -1, 1), [length], **forward)
            c.op("IRFFT", c.random([2, length // 2 + 2], complex_, -1, 1), [length], **inverse)
    for suffix, lengths in (("2D", [3, 4]), ("3D", [2, 3, 5])):
        for op in ("FFT", "IFFT"):
            c.op(op + suffix, c.random([2, *lengths], tf.complex64, -1, 1))
        c.op("RFFT" + suffix, c.random([length + 1 for length in lengths], tf.float32, -1, 1), lengths)
        c.op("IRFFT" + suffix, c.random([2, *lengths], tf.complex64, -1, 1), lengths)
    c.op("FFT", c.random([0, 3], tf.complex64))
    c.op("RFFT", c.random([2, 0]), [0])
    c.op_fails("FFT", c.random([], tf.complex64))
    for lengths in ([5], [-1], [2, 2]):
        c.op_fails("RFFT", c.random([4]), lengths)
    c.op_fails("IRFFT", c.random([2], tf.complex64), [4])


def least_squares(c: Cases) -> None:
    for dtype in WIDE_FLOATS + COMPLEXES:
        for rows, columns in [(5, 2), (2, 4)]:
            a, b = c.random([2, rows, columns], dtype, -1, 1), c.random([2, rows, 3], dtype, -1, 1)
            for fast, l2 in [(True, 0), (True, 0.5), (False, 0.5)]:
                c.op("MatrixSolveLs", a, b, np.float64(l2), fast=fast, check=close(10))
    singular, b = f32([[1, 2], [0, 0], [2, 4]]), f32([[1], [2], [3]])
    c.op("MatrixSolveLs", singular, b, np.float64(0), fast=False, check=CLOSE)
    c.op("MatrixSolveLs", singular[:, :0], b, np.float64(0))
    c.op_fails("MatrixSolveLs", 0 * singular, b, np.float64(0))
    c.op_fails("MatrixSolveLs", singular, b, np.float64(-1))
    c.op_fails("MatrixSolveLs", singular, b[1:], np.float64(1))
    c.op("SparseMatMul", singular, b, transpose_a=True, a_is_sparse=True)
    c.op("SparseMatMul", singular, array(singular, tf.bfloat16), transpose_b=True)
    c.op_fails("SparseMatMul", singular, b)


def add_cases(c: Cases) -> None:
    for add in (einsums, diagonals, solvers, factorizations, transforms):
        add(c)
    least_squares(c)
