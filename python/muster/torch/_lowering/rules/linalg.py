"""Factorisations, solvers and determinants. Products are in `layers`.

Eigenvectors and singular vectors may differ from PyTorch's in sign or phase, which PyTorch leaves open.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from muster.torch._lowering import ops
from muster.torch._lowering.array import Array, broadcast_shapes, emit, emit_several, reshape, where
from muster.torch._lowering.registry import decomposition, rule
from muster.torch._trace import Ref, Size

aten = torch.ops.aten


def _adjoint(x: Array) -> Array:
    return ops.conjugate(ops.swap_axes(x, -1, -2))


def _product(a: Array, b: Array) -> Array:
    return emit("BatchMatMulV2", [a, b], a.dtype, [*a.shape[:-1], b.shape[-1]], T=a.dtype)


def _identity(shape: Sequence[Size], dtype: torch.dtype) -> Array:
    return ops.broadcast_to(ops.diagonal_numbers(shape).eq(0).to(dtype), shape)


def _with_unit_diagonal(x: Array) -> Array:
    return where(ops.diagonal_numbers(x.shape).eq(0), 1, x)


def _batched_like(x: Array, other: Array) -> Array:
    return ops.broadcast_to(x, broadcast_shapes(x.shape[:-2], other.shape[:-2]) + x.shape[-2:])


@decomposition(aten._linalg_check_errors)
def check_errors(info: torch.Tensor, api_name: str, *, is_matrix: bool) -> None:
    aten._assert_async.msg((info == 0).all(), f"{api_name}: a matrix is singular or not positive definite")


def _solve_triangular(matrix: Array, right: Array, *, lower: bool, adjoint: bool = False) -> Array:
    """Reads only that triangle of the matrix."""
    matrix, right = _batched_like(matrix, right), _batched_like(right, matrix)
    return emit("MatrixTriangularSolve", [matrix, right], right.dtype, right.shape, lower=lower, adjoint=adjoint)


@rule(aten.linalg_solve_triangular)
def solve_triangular(out: Ref, x: Array, B: Array, upper: bool, left: bool, unitriangular: bool) -> Array:
    matrix = _with_unit_diagonal(x) if unitriangular else x
    if left:
        return _solve_triangular(matrix, B, lower=not upper)
    return _adjoint(_solve_triangular(matrix, _adjoint(B), lower=not upper, adjoint=True))


@rule(aten.triangular_solve)
def triangular_solve(
    out: Sequence[Ref], x: Array, A: Array, upper: bool, transpose: bool, unitriangular: bool
) -> tuple[Array, Array]:
    matrix = ops.swap_axes(A, -1, -2) if transpose else A
    return solve_triangular(out[0], matrix, x, upper != transpose, True, unitriangular), _batched_like(A, x)


@rule(aten.linalg_cholesky_ex)
def cholesky(out: Sequence[Ref], x: Array, upper: bool, check_errors: bool) -> tuple[Array, Array]:
    """A factor that does not exist is all NaN, and its `info` is 1 whichever minor is at fault."""
    factor = emit("Cholesky", [_adjoint(x) if upper else x], x.dtype, x.shape)
    failed = ops.reduce("Any", ops.is_nan(factor), [-2, -1])
    if check_errors:
        ops.check(~failed, "a matrix is not positive definite")
    return _adjoint(factor) if upper else factor, failed


@rule(aten.cholesky_solve)
def cholesky_solve(out: Ref, x: Array, input2: Array, upper: bool) -> Array:
    halfway = _solve_triangular(input2, x, lower=not upper, adjoint=upper)
    return _solve_triangular(input2, halfway, lower=not upper, adjoint=not upper)


@rule(aten.cholesky_inverse)
def cholesky_inverse(out: Ref, x: Array, upper: bool) -> Array:
    return cholesky_solve(out, _identity(x.shape, x.dtype), x, upper)


def _swapped(rows: Array, first: Array, second: Array) -> Array:
    """The row numbers of each matrix, with two exchanged. `second` has an entry for each matrix."""
    second = ops.unsqueeze(second, -1)
    return where(rows.eq(first), second, where(rows.eq(second), first, rows))


def _factor_lu(x: Array) -> tuple[Array, Array, Array]:
    """LAPACK's getrf: both factors in one matrix, the row that each step swapped in, and the first pivot that is 0."""
    batch, rows, columns = x.shape[:-2], ops.arange(x.shape[-2]), ops.arange(x.shape[-1])
    steps = ops.arange(ops.smaller_size(*x.shape[-2:]))

    def eliminate(k: Array, matrix: Array, pivots: Array, info: Array) -> tuple[Array, Array, Array]:
        best = ops.position_of_extreme("Max", where(rows >= k, _pivot_size(ops.take(matrix, k, -1)), -1), -1)
        matrix = ops.take(matrix, _swapped(rows, k, best), -2, batch_axes=len(batch))
        row, column = ops.take(matrix, k, -2), ops.take(matrix, k, -1)
        pivot = ops.take(row, k, -1)
        factors = ops.unsqueeze(column / ops.unsqueeze(where(pivot.eq(0), 1, pivot), -1), -1)
        below = where(columns.eq(k), factors, where(columns > k, matrix - factors * ops.unsqueeze(row, -2), matrix))
        return (
            where(ops.unsqueeze(rows, -1) > k, below, matrix),
            where(steps.eq(k), ops.unsqueeze(best + 1, -1), pivots),
            where(info.eq(0) & pivot.eq(0), k + 1, info),
        )

    start = [x, ops.zeros([*batch, steps.size], torch.int64), ops.zeros(batch, torch.int64)]
    factors, pivots, info = ops.loop(steps.size, eliminate, start)
    return factors, pivots, info


def _pivot_size(x: Array) -> Array:
    return (
        ops.reduce("Sum", ops.absolute(ops.bitcast(x, x.dtype.to_real())), [-1])
        if x.dtype.is_complex
        else ops.absolute(x)
    )


def _permutation(pivots: Array, size: Size, dtype: torch.dtype) -> Array:
    """The matrix P of A = P L U."""
    pivots, rows = pivots.to(torch.int64), ops.arange(size)

    def swap(k: Array, order: Array) -> list[Array]:
        return [ops.take_along(order, _swapped(rows, k, ops.take(pivots, k, -1) - 1), -1)]

    (order,) = ops.loop(pivots.shape[-1], swap, [ops.broadcast_to(rows, [*pivots.shape[:-1], size])])
    return ops.unsqueeze(order, -2).eq(ops.unsqueeze(rows, -1)).to(dtype)


@rule(aten.linalg_lu_factor_ex)
def lu_factor(out: Sequence[Ref], A: Array, check_errors: bool) -> tuple[Array, Array, Array]:
    factors, pivots, info = _factor_lu(A)
    if check_errors:
        ops.check(info.eq(0), "a matrix is singular")
    return factors, pivots, info


@rule(aten.lu_unpack)
def lu_unpack(
    out: Sequence[Ref], LU_data: Array, LU_pivots: Array, unpack_data: bool, unpack_pivots: bool
) -> list[Array]:
    numbers, steps = ops.diagonal_numbers(LU_data.shape), ops.smaller_size(*LU_data.shape[-2:])
    lower = ops.narrow(_with_unit_diagonal(where(numbers < 0, LU_data, 0)), -1, 0, steps)
    upper = ops.narrow(where(numbers >= 0, LU_data, 0), -2, 0, steps)
    return [_permutation(LU_pivots, LU_data.shape[-2], LU_data.dtype), lower, upper]


@rule(aten.linalg_lu)
def lu(out: Sequence[Ref], A: Array) -> list[Array]:
    factors, pivots, _ = _factor_lu(A)
    return lu_unpack(out, factors, pivots, True, True)


@rule(aten.linalg_lu_solve)
def lu_solve(out: Ref, LU: Array, pivots: Array, B: Array, left: bool, adjoint: bool) -> Array:
    if not left:
        return _adjoint(lu_solve(out, LU, pivots, _adjoint(B), True, not adjoint))
    permutation, B = _batched_like(_permutation(pivots, LU.shape[-1], LU.dtype), B), _batched_like(B, LU)
    if adjoint:
        halfway = _solve_triangular(LU, B, lower=False, adjoint=True)
        return _product(permutation, _solve_triangular(_with_unit_diagonal(LU), halfway, lower=True, adjoint=True))
    halfway = _solve_triangular(_with_unit_diagonal(LU), _product(_adjoint(permutation), B), lower=True)
    return _solve_triangular(LU, halfway, lower=False)


# These three also give the LU factors, with which autograd solves for their gradients.
@rule(aten._linalg_solve_ex)
def solve(out: Sequence[Ref], A: Array, B: Array, left: bool, check_errors: bool) -> list[Array]:
    factors, pivots, info = lu_factor(out, A, check_errors)
    is_vector = B.rank == 1 or B.shape == A.shape[:-1]
    solution = lu_solve(out[0], factors, pivots, ops.unsqueeze(B, -1) if is_vector else B, left, adjoint=False)
    return [reshape(solution, out[0].shape), factors, pivots, info]


def _factors_for_determinant(x: Array) -> Sequence[Array]:
    """PyTorch saves a copy by factoring the transpose of a contiguous real matrix, and its gradient counts on that."""
    assert x.ref is not None
    return _factor_lu(_adjoint(x) if ops.is_contiguous(x.ref) and not x.dtype.is_complex else x)[:2]


@rule(aten._linalg_det)
def determinant(out: Sequence[Ref], A: Array) -> list[Array]:
    return [emit("MatrixDeterminant", [A], A.dtype, out[0].shape), *_factors_for_determinant(A)]


@rule(aten._linalg_slogdet)
def log_determinant(out: Sequence[Ref], A: Array) -> list[Array]:
    return [*emit_several("LogMatrixDeterminant", [A], [(A.dtype, out[0].shape)] * 2), *_factors_for_determinant(A)]


@rule(aten.linalg_inv_ex)
def inverse(out: Sequence[Ref], A: Array, check_errors: bool) -> tuple[Array, Array]:
    """The kernel fails for a singular matrix, even if `check_errors` is off."""
    return emit("MatrixInverse", [A], A.dtype, A.shape), ops.zeros(out[1].shape, torch.int32)


@rule(aten.linalg_qr)
def qr(out: Sequence[Ref], A: Array, mode: str) -> list[Array]:
    q_shape = [*A.shape[:-1], out[1].shape[-2]]
    return emit_several("Qr", [A], [(A.dtype, q_shape), (A.dtype, out[1].shape)], full_matrices=mode == "complete")


@rule(aten.linalg_householder_product)
def householder_product(out: Ref, input: Array, tau: Array) -> Array:
    vectors = _with_unit_diagonal(where(ops.diagonal_numbers(input.shape) < 0, input, 0))

    def reflect(step: Array, product: Array) -> list[Array]:
        last = ops.unsqueeze(tau.shape[-1] - 1 - step, 0)
        vector, scale = ops.take(vectors, last, -1), ops.unsqueeze(ops.take(tau, last, -1), -1)
        return [product - scale * vector * _product(_adjoint(vector), product)]

    return ops.loop(tau.shape[-1], reflect, [_identity(input.shape, input.dtype)])[0]


@rule(aten._linalg_eigh)
def eigh(out: Sequence[Ref], A: Array, UPLO: str, compute_v: bool) -> list[Array]:
    results = [(A.dtype, out[0].shape), (A.dtype, A.shape)]
    return emit_several("SelfAdjointEigV2", [A if UPLO.upper() == "L" else _adjoint(A)], results, compute_v=compute_v)


@rule(aten._linalg_svd)
def svd(
    out: Sequence[Ref], A: Array, full_matrices: bool, compute_uv: bool
) -> tuple[Array | None, Array, Array | None]:
    v_shape = [*out[2].shape[:-2], *reversed(out[2].shape[-2:])]
    results = [(A.dtype, out[1].shape), (A.dtype, out[0].shape), (A.dtype, v_shape)]
    values, u, v = emit_several("Svd", [A], results, compute_uv=compute_uv, full_matrices=full_matrices)
    return (u, values, _adjoint(v)) if compute_uv else (None, values, None)


@decomposition(aten.linalg_pinv.atol_rtol_tensor)
def pseudo_inverse(x: torch.Tensor, *, atol: Any = None, rtol: Any = None, hermitian: bool = False) -> torch.Tensor:
    if hermitian:  # Only the lower triangle counts.
        x = x.tril() + x.tril(-1).mH
    u, values, v_adjoint = torch.linalg.svd(x, full_matrices=False)
    atol = values.new_zeros(()) if atol is None else atol
    if rtol is None:
        rtol = torch.where(atol > 0, 0, torch.finfo(values.dtype).eps * torch.sym_max(*x.shape[-2:]))
    least = torch.maximum(atol.unsqueeze(-1), rtol.unsqueeze(-1) * values[..., :1])
    return v_adjoint.mH * torch.where(values > least, 1 / values, 0).unsqueeze(-2) @ u.mH


@rule(aten.linalg_matrix_exp)
def matrix_exp(out: Ref, x: Array) -> Array:
    """Halves each matrix until its norm is at most 1, sums the series there, and squares the sum as many times."""
    x = x.to(torch.promote_types(x.dtype, torch.float64))
    norms = ops.reduce("Max", ops.reduce("Sum", ops.absolute(x), [-2], keep=True), [-1], keep=True)
    halvings = where((norms > 1) & (norms < math.inf), ops.ceil(ops.log(norms) / math.log(2)), 0)
    small, identity = x / 2**halvings, _identity(x.shape, x.dtype)
    total = identity
    for term in range(18, 0, -1):  # 1 / 19! is below float64's precision.
        total = identity + _product(small, total) / term

    def square(step: Array, power: Array) -> list[Array]:
        return [where(step < halvings, _product(power, power), power)]

    return ops.loop(ops.maximum(ops.reduce("Max", halvings), 0), square, [total])[0]
