"""Factorisations, solvers and determinants. Vectors that have no fixed sign are compared through what they compose."""

import torch
from harness import case, fails, odd, randn, rows
from torch import linalg


def matrices(*shape, dtype=torch.float64):
    return randn(*shape, dtype=dtype)


def definite(x):
    return x @ x.mH + torch.eye(x.shape[-1])


def from_eigenvectors(x):
    values, vectors = linalg.eigh(x + x.mH)
    return values, vectors * values.unsqueeze(-2).exp() @ vectors.mH


def from_singular_vectors(x):
    u, values, v_adjoint = linalg.svd(x, full_matrices=False)
    return values, u @ v_adjoint


A, B, Z = matrices(2, 4, 4), matrices(2, 4, 3), matrices(3, 3, dtype=torch.complex128)

for a in A, Z:
    case(lambda a: (linalg.inv(a), linalg.det(a), linalg.slogdet(a), linalg.solve(a, a.mT[..., :2])), a, slack=100)
    case(lambda a: (linalg.cholesky(definite(a)), linalg.cholesky(definite(a), upper=True), linalg.qr(a)), a, slack=100)
    case(lambda a: linalg.matrix_exp(a * 2), a, slack=1e3)
    # For complex matrices, the gradient branches on whether the loss depends on the vectors' phases.
    case(lambda a: (from_eigenvectors(a), from_singular_vectors(a)), a, gradient=a is A, slack=1e3)
case(
    lambda a, b: (linalg.solve(odd(a), b), linalg.solve(a, b[0, :, 0]), linalg.solve(a[0], b.mT, left=False)),
    rows(A),
    rows(B),
    slack=100,
)
case(lambda x: linalg.solve(x @ x.T + torch.eye(len(x)), x), rows(matrices(3, 3)), slack=100)
case(lambda a: (linalg.det(a), linalg.inv(a), linalg.solve(a, a)), randn(0, 2, 2))
case(lambda a: (linalg.det(a), linalg.inv(a), linalg.solve(a, a[0])), randn(3, 3) + 3 * torch.eye(3))
case(lambda b: (linalg.lu(b), linalg.lu(b.mT), linalg.lu_factor(b)), B, slack=100)
case(lambda a, b: linalg.lu_solve(*linalg.lu_factor(a), b, adjoint=True), A, B, slack=100)
case(lambda b: (linalg.qr(b, "complete"), linalg.qr(b.mT, "r").R, linalg.svd(b).U[..., :3].abs()), B, gradient=False)
case(lambda a: (linalg.eigvalsh(a, "U"), linalg.svdvals(a), linalg.matrix_rank(a)), A, gradient=False)
case(
    lambda b: (linalg.pinv(b), linalg.matrix_norm(b, "nuc"), linalg.matrix_norm(b, 2), linalg.cross(b, b.flip(1))),
    B,
    slack=100,
)
case(lambda b: linalg.pinv(b @ b.mT, hermitian=True, rtol=1e-9), B, gradient=False, slack=100)
case(linalg.householder_product, B, matrices(2, 2), slack=100)
case(lambda a: (linalg.det(a.mT), odd(a).logdet()), rows(definite(A) + B[..., :1]), slack=100)
for upper in False, True:
    case(lambda a, b, u=upper: linalg.solve_triangular(a, b, upper=u, unitriangular=u), A[0], rows(B), slack=100)
    case(lambda a, b, u=upper: linalg.solve_triangular(a, b.mT, upper=u, left=False), A, B, slack=100)
    case(lambda a, b, u=upper: torch.triangular_solve(b, a, u, transpose=u), A, B, slack=100)
    case(lambda a, b, u=upper: torch.cholesky_solve(b, linalg.cholesky(definite(a), upper=u), u), A, B, slack=100)
    case(lambda a, u=upper: torch.cholesky_inverse(linalg.cholesky(definite(a), upper=u), u), A, slack=100)
fails("not positive definite", linalg.cholesky, -torch.eye(2))
fails("singular", lambda a: linalg.solve(a, a), torch.ones(2, 2))
fails("invertible|singular", linalg.inv, torch.ones(2, 2))
fails("with the argument pivot", lambda a: linalg.lu(a, pivot=False), A)
