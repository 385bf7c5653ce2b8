"""Packed sequences, whose lengths come from the data. PyTorch's own functions read them in C++."""

from __future__ import annotations

from typing import Any

import torch
from torch.nn import functional as F

from muster.torch._lowering.registry import replacement

aten = torch.ops.aten

# An attribute of the `batch_sizes` that packing gives: the number of sequences, which is also its first element.
_SEQUENCES = "_muster_sequences"


@replacement(torch._pack_padded_sequence)
def pack(padded: torch.Tensor, lengths: torch.Tensor, batch_first: bool) -> tuple[torch.Tensor, torch.Tensor]:
    x = padded.transpose(0, 1) if batch_first else padded
    steps, sequences = x.shape[:2]
    in_range = ((lengths >= 1) & (lengths <= steps)).all()
    aten._assert_async.msg(in_range, "each length of a packed sequence must be from 1 to the padded length")
    aten._assert_async.msg(
        (lengths <= lengths.cummin(0).values).all(), "lengths must be sorted, unless enforce_sorted=False"
    )

    longest = lengths[0].item()
    torch._check(longest >= 1)
    torch._check(longest <= steps)
    batch_sizes = (torch.arange(longest).unsqueeze(1) < lengths).sum(1)
    setattr(batch_sizes, _SEQUENCES, sequences)
    places = (torch.arange(steps).unsqueeze(1) < lengths).flatten().nonzero().squeeze(1)
    return x.flatten(0, 1).index_select(0, places), batch_sizes


@replacement(torch.Tensor.__getitem__)
def first_batch_size(x: torch.Tensor, index: Any) -> Any:
    """Recurrent modules turn `batch_sizes[0]` into an int, so in a trace it must not depend on the data."""
    if isinstance(index, int) and index == 0 and hasattr(x, _SEQUENCES):
        return torch.full((), getattr(x, _SEQUENCES), dtype=torch.int64)
    return NotImplemented


@replacement(torch._pad_packed_sequence)
def unpack(
    rows: torch.Tensor, batch_sizes: torch.Tensor, batch_first: bool, padding_value: float, total_length: int
) -> tuple[torch.Tensor, torch.Tensor]:
    sequences = getattr(batch_sizes, _SEQUENCES) if hasattr(batch_sizes, _SEQUENCES) else batch_sizes[0].item()
    steps = torch.arange(total_length)
    sizes = F.pad(batch_sizes, (0, 1)).index_select(0, steps.clamp(max=batch_sizes.shape[0])).unsqueeze(1)
    present = torch.arange(sequences) < sizes
    places = torch.where(present, sizes.cumsum(0) - sizes + torch.arange(sequences), 0)
    taken = rows.index_select(0, places.flatten()).unflatten(0, places.shape)
    padded = torch.where(present.view(*present.shape, *[1] * (rows.dim() - 1)), taken, padding_value)
    return padded.transpose(0, 1) if batch_first else padded, present.sum(0)
