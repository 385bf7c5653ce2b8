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


@rule(aten.embedding.default)
def embedding(out: Ref, weight: Array, indices: Array, padding_idx: Size, scale_grad_by_freq: bool, sparse: bool) -> Array:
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
    return weight.index_put([indices.flatten()], torch.where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows))


@replacement(F.embedding)
def dense_embedding(*args: Any, sparse: bool = False, **kwargs: Any) -> Any:
    """A sparse gradient has the values of the dense one."""
    return F.embedding(*args, **kwargs) if sparse else NotImplemented


def _greatest_of_bags(rows: torch.Tensor, bags: torch.Tensor, count: int) -> torch.Tensor:
    """Gathers the results from the rows, so that the first of equal values gets the whole gradient."""
    values, places = rows.detach(), bags.unsqueeze(1).expand(rows.shape)
    greatest = values.new_full((count, rows.shape[1]), -torch.inf).scatter_reduce(0, places, values, "amax")
    # A row of zeros after the last one is the result for an empty bag.
    past_end = rows.shape[0]
    candidates = torch.where(values < greatest.index_select(0, bags), past_end, torch.arange(past_end).unsqueeze(1))
    winners = torch.full(greatest.shape, past_end).scatter_reduce(0, places, candidates, "amin")
    return F.pad(rows, (0, 0, 0, 1)).gather(0, winners)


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
    modes = ("sum", "mean", "max") if per_sample_weights is None else ("sum",)
    if input.dim() != (2 if offsets is None else 1) or mode not in modes:
        return NotImplemented  # PyTorch raises its own error.
    indices = input.flatten()
    if offsets is None:
        count = input.shape[0]
        bags = torch.arange(count).unsqueeze(1).expand(input.shape).flatten()
    else:
        count = offsets.shape[0] - int(include_last_offset)
        bags = torch.searchsorted(offsets.long(), torch.arange(indices.shape[0]), right=True) - 1
    # One more bag, which is dropped, takes the padding and what lies after the last offset.
    if padding_idx is not None:
        bags = torch.where(indices == padding_idx % weight.shape[0], count, bags)

    rows = F.embedding(indices, weight, padding_idx, max_norm, norm_type, scale_grad_by_freq)
    if mode == "max":
        return _greatest_of_bags(rows, bags, count + 1)[:count]
    if per_sample_weights is not None:
        rows = rows * per_sample_weights.reshape(-1, 1)
    sums = rows.new_zeros(count + 1, rows.shape[1]).index_add(0, bags, rows)[:count]
    if mode == "sum":
        return sums
    sizes = bags.new_zeros(count + 1).index_add(0, bags, torch.ones_like(bags))[:count]
    return sums / sizes.clamp(min=1).unsqueeze(1)
