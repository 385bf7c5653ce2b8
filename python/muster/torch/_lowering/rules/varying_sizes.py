"""Stand-ins for functions that PyTorch cannot trace, or traces for one size only, when a size is a symbol.

Their shape functions or their gradients ask about a size in C++. For the batch's size that costs a trace for each size.
For one that the data decides, as in `x[mask].cumsum(0)`, there is no answer, and the model would be refused.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from muster.torch._lowering.registry import replacement


def _axes_sized_by_data(x: torch.Tensor) -> list[int]:
    return [axis for axis, size in enumerate(x.shape) if isinstance(size, torch.SymInt) and free_unbacked_symbols(size)]


def _listed(x: torch.Tensor, dim: Any) -> list[int]:
    return [axis % x.dim() for axis in ([dim] if isinstance(dim, int) else dim or range(x.dim()))]


def _padded(function: Callable[..., torch.Tensor], filler: float, *, reduces: bool) -> Callable[..., Any]:
    """For a function that asks whether there are more than 0 or 1 elements. Two that change nothing settle that."""

    def stand_in(input: torch.Tensor, dim: Any = None, keepdim: bool = False, **kwargs: Any) -> Any:
        axes = _axes_sized_by_data(input)
        if not axes or not input.is_floating_point() or not kwargs.keys() <= {"dtype"}:
            return NotImplemented
        margins = [margin for axis in reversed(range(input.dim())) for margin in (0, 2 * (axis in axes))]
        result = torch.nn.functional.pad(input, margins, value=filler)
        reduced = _listed(input, dim) if reduces else []
        for axis in reduced:
            result = function(result, axis, keepdim=True, **kwargs)
        if not reduces:
            result = function(result, dim, **kwargs)
        for axis in axes:
            result = result if axis in reduced else result.narrow(axis, 0, input.shape[axis])
        return result if keepdim or not reduces else result.squeeze(reduced)

    return stand_in


replacement(torch.cumsum, torch.Tensor.cumsum)(_padded(torch.cumsum, 0, reduces=False))
replacement(torch.logcumsumexp, torch.Tensor.logcumsumexp)(_padded(torch.logcumsumexp, 0, reduces=False))
replacement(torch.prod, torch.Tensor.prod)(_padded(torch.prod, 1, reduces=True))


@replacement(torch.logsumexp, torch.Tensor.logsumexp)
def log_sum_exp(input: torch.Tensor, dim: Any, keepdim: bool = False, **others: Any) -> Any:
    if others or not _axes_sized_by_data(input) or not input.is_floating_point():
        return NotImplemented
    # The margin gives an empty axis a largest element.
    axes = _listed(input, dim)
    margins = [margin for axis in reversed(range(input.dim())) for margin in (0, int(axis in axes))]
    shift = torch.nn.functional.pad(input.detach(), margins, value=-torch.inf).amax(axes, keepdim=True)
    shift = shift.masked_fill(shift.isinf(), 0)
    result = (input - shift).exp().sum(axes, keepdim=True).log() + shift
    return result if keepdim else result.squeeze(axes)


@replacement(torch.var, torch.Tensor.var)
def variance(
    input: torch.Tensor,
    dim: Any = None,
    unbiased: Any = True,
    keepdim: bool = False,
    correction: Any = None,
    **others: Any,
) -> Any:
    if others or not _axes_sized_by_data(input) or not input.is_floating_point():
        return NotImplemented
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    axes = _listed(input, dim)
    freedom = torch.ones_like(input, dtype=torch.int64).sum(axes, keepdim) - (
        int(unbiased) if correction is None else correction
    )
    return (input - input.mean(axes, keepdim=True)).square().sum(axes, keepdim) / freedom.clamp(min=0).to(input.dtype)


@replacement(torch.masked_select, torch.Tensor.masked_select)
def masked_select(input: torch.Tensor, mask: torch.Tensor, **others: Any) -> Any:
    if others or mask.dtype != torch.bool:
        return NotImplemented
    input, mask = torch.broadcast_tensors(input, mask)
    return input.flatten()[mask.flatten()]


@replacement(torch.take_along_dim, torch.Tensor.take_along_dim)
def take_along_dim(input: torch.Tensor, indices: torch.Tensor, dim: int | None = None, **others: Any) -> Any:
    if others or dim is None or not 0 < input.dim() == indices.dim():
        return NotImplemented
    dim %= input.dim()
    sizes = torch.broadcast_shapes(*((*x.shape[:dim], 1, *x.shape[dim + 1 :]) for x in (input, indices)))
    sizes = *sizes[:dim], -1, *sizes[dim + 1 :]
    return input.expand(sizes).gather(dim, torch.where(indices < 0, indices + input.shape[dim], indices).expand(sizes))


@replacement(torch.Tensor.fill_diagonal_)
def fill_diagonal(x: torch.Tensor, fill_value: Any, wrap: bool = False) -> Any:
    if wrap or x.dim() != 2:
        return NotImplemented
    return x.masked_fill_(torch.arange(x.shape[0]).unsqueeze(1) == torch.arange(x.shape[1]), fill_value)
