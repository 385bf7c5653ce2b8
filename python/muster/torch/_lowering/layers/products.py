"""Matrix products."""

from __future__ import annotations

from typing import Any

import torch

from muster.torch._lowering.array import Array, emit
from muster.torch._lowering.dtypes import is_exact
from muster.torch._lowering.registry import decomposition, replacement, rule
from muster.torch._trace import Ref

aten = torch.ops.aten


def _stored(x: Array) -> tuple[Array, bool]:
    """What a product reads for a factor, and whether that has its last two axes swapped."""
    swapped = (*range(x.rank - 2), x.rank - 1, x.rank - 2)
    # The batched kernel would conjugate a transposed factor.
    if x.permuted_from is not None and x.permuted_from[1] == swapped and not x.dtype.is_complex:
        return x.permuted_from[0], True
    return x, False


def add_bias(x: Array, bias: Array) -> Array:
    """Along the last axis. The engine fuses this op, and a ReLU after it, into a product or a convolution."""
    return emit("BiasAdd", [x, bias.to(x.dtype)], x.dtype, x.shape, T=x.dtype)


@rule(aten.mm.default, aten.bmm.default)
def product(out: Ref, x: Array, mat2: Array) -> Array:
    (a, transpose_a), (b, transpose_b) = _stored(x.widened()), _stored(mat2.widened())
    if x.rank == 2:
        return emit("MatMul", [a, b], a.dtype, out.shape, T=a.dtype, transpose_a=transpose_a, transpose_b=transpose_b)
    return emit("BatchMatMulV2", [a, b], a.dtype, out.shape, T=a.dtype, adj_x=transpose_a, adj_y=transpose_b)


@rule(aten.addmm.default)
def addmm(out: Ref, x: Array, mat1: Array, mat2: Array, beta: Any, alpha: Any) -> Array:
    if is_exact(out.dtype):
        beta, alpha = int(beta), int(alpha)
    result = product(out, mat1, mat2)
    if alpha != 1:
        result = result * alpha
    if beta == 0:
        return result  # Even a NaN in `x` is left out.
    addend = x.widened() if beta == 1 else x.widened() * beta
    return add_bias(result, addend) if addend.shape == result.shape[1:] else result + addend


@decomposition(aten.addbmm.default)
def addbmm(x: torch.Tensor, batch1: torch.Tensor, batch2: torch.Tensor, **scales: Any) -> torch.Tensor:
    return torch.addmm(x, batch1.transpose(0, 1).flatten(1), batch2.flatten(0, 1), **scales)


@replacement(torch.bilinear)
def bilinear(
    input1: torch.Tensor, input2: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None
) -> torch.Tensor:
    pairs = input1.unsqueeze(-1) * input2.unsqueeze(-2)
    return torch.nn.functional.linear(pairs.flatten(-2), weight.flatten(1), bias)
