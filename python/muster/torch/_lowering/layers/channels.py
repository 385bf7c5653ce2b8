"""PyTorch has channels on axis 1, and Muster's kernels have them last.

Each layer moves them last and back. The moves between two layers cancel, because an array remembers what it is a
transpose of.
"""

from __future__ import annotations

from muster.torch._lowering import ops
from muster.torch._lowering.array import Array


def channels_last(x: Array) -> Array:
    return ops.move_axis(x, 1, -1)


def channels_first(x: Array) -> Array:
    return ops.move_axis(x, -1, 1)


def filter_order(rank: int) -> tuple[int, ...]:
    """Takes PyTorch's filters, [outputs, inputs, *window], to the kernels' [*window, inputs, outputs]."""
    return (*range(2, rank), 1, 0)
