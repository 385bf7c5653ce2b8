"""Embeddings, and bags of them."""

from __future__ import annotations

from typing import Any

import torch
from torch.nn import functional as F

from muster.torch._lowering import ops
from muster.torch._lowering.array import Array, emit, where
from muster.torch._lowering.registry import decomposition, replacement, rule
from muster.torch._trace import Ref, Size

aten = torch.ops.aten

_BAG_MODES = ("sum", "mean", "max")  # In the order of ATen's numbers for them.


@rule(aten.embedding.default)
def embedding(
    out: Ref, weight: Array, indices: Array, padding_idx: Size, scale_grad_by_freq: bool, sparse: bool
) -> Array:
    return ops.take(weight, indices)


def _sum_by_index(values: Array, indices: Array, count: Size) -> Array:
    """Leaves out the values whose index is negative."""
    return emit("UnsortedSegmentSum", [values, indices, count], values.dtype, [count, *values.shape[indices.rank :]])


@rule(aten.embedding_dense_backward.default)
def embedding_backward(
    out: Ref, grad_output: Array, indices: Array, num_weights: Size, padding_idx: Size, scale_grad_by_freq: bool
) -> Array:
    dy = grad_output.widened()
    if scale_grad_by_freq:
        counts = _sum_by_index(ops.full(indices.shape, 1, dy.dtype), indices, num_weights)
        dy = dy / ops.unsqueeze(ops.take(counts, indices), -1)
    if padding_idx != -1:
        indices = where(indices.eq(padding_idx), -1, indices)
    return _sum_by_index(dy, indices, num_weights)


@decomposition(aten.embedding_renorm.default)
def embedding_renorm(weight: torch.Tensor, indices: torch.Tensor, max_norm: float, norm_type: float) -> torch.Tensor:
    rows = weight.index_select(0, indices.flatten())
    norms = torch.linalg.vector_norm(rows, norm_type, -1, keepdim=True)
    return weight.index_put(
        [indices.flatten()], torch.where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows)
    )


@replacement(F.embedding)
def dense_embedding(*args: Any, sparse: bool = False, **kwargs: Any) -> Any:
    """A sparse gradient has the values of the dense one."""
    return F.embedding(*args, **kwargs) if sparse else NotImplemented


def _winners(rows: torch.Tensor, bags: torch.Tensor, count: int) -> torch.Tensor:
    """For each bag and column, the first row with the greatest value. For an empty bag, the number of rows."""
    places, past_end = bags.unsqueeze(1).expand(rows.shape), rows.shape[0]
    greatest = rows.new_full((count, rows.shape[1]), -torch.inf).scatter_reduce(0, places, rows, "amax")
    candidates = torch.where(rows < greatest.index_select(0, bags), past_end, torch.arange(past_end).unsqueeze(1))
    return torch.full(greatest.shape, past_end).scatter_reduce(0, places, candidates, "amin")


@replacement(torch.embedding_bag, aten._embedding_bag, aten._embedding_bag.default)
def bags_at_offsets(
    weight: torch.Tensor,
    indices: torch.Tensor,
    offsets: torch.Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: torch.Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = -1,
) -> tuple[torch.Tensor, ...]:
    """The result, each index's bag, each bag's size, and with the mode "max" the index of each greatest value."""
    count = offsets.shape[0] - int(include_last_offset)
    bags = torch.searchsorted(offsets.long(), torch.arange(indices.shape[0]), right=True) - 1
    # One more bag, which is dropped, takes the padding and what lies after the last offset.
    if padding_idx is not None and padding_idx >= 0:
        bags = torch.where(indices == padding_idx, count, bags)
    sizes = bags.new_zeros(count + 1).index_add(0, bags, torch.ones_like(bags))[:count]

    rows = F.embedding(indices, weight, scale_grad_by_freq=scale_grad_by_freq)
    if _BAG_MODES[mode] == "max":
        winners = _winners(rows.detach(), bags, count + 1)[:count]
        return F.pad(rows, (0, 0, 0, 1)).gather(0, winners), bags, sizes, F.pad(indices, (0, 1))[winners]
    if per_sample_weights is not None:
        rows = rows * per_sample_weights.reshape(-1, 1)
    sums = rows.new_zeros(count + 1, rows.shape[1]).index_add(0, bags, rows)[:count]
    return sums if _BAG_MODES[mode] == "sum" else sums / sizes.clamp(min=1).unsqueeze(1), bags, sizes, sizes


@replacement(F.embedding_bag)
def embedding_bag(
    input: torch.Tensor,
    weight: torch.Tensor,
    offsets: torch.Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: torch.Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Any:
    modes = _BAG_MODES if per_sample_weights is None else ("sum",)
    if input.dim() != (2 if offsets is None else 1) or mode not in modes:
        return NotImplemented  # PyTorch raises its own error.
    if offsets is None:
        offsets, include_last_offset = torch.arange(input.shape[0]) * input.shape[1], False
    if max_norm is not None:
        torch.embedding_renorm_(weight.detach(), input, max_norm, norm_type)
    padding = None if padding_idx is None else padding_idx % weight.shape[0]
    settings = scale_grad_by_freq, _BAG_MODES.index(mode), sparse, per_sample_weights, include_last_offset, padding
    return bags_at_offsets(weight, input.flatten(), offsets, *settings)[0]
