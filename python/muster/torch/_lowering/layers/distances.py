"""Distances between all pairs of rows."""

from __future__ import annotations

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from muster.torch._lowering.registry import replacement

aten = torch.ops.aten

# With more rows than this, PyTorch takes Euclidean distances from a matrix product.
_MOST_DIRECT_ROWS = 25

# In the order of ATen's numbers for them.
_COMPUTE_MODES = ("use_mm_for_euclid_dist_if_necessary", "use_mm_for_euclid_dist", "donot_use_mm_for_euclid_dist")


@replacement(torch.cdist)
def cdist(
    x1: torch.Tensor, x2: torch.Tensor, p: float = 2.0, compute_mode: str = "use_mm_for_euclid_dist_if_necessary"
) -> torch.Tensor:
    # The direct way is the more exact, so it also serves a number of rows that varies.
    large = any(statically_known_true(x.shape[-2] > _MOST_DIRECT_ROWS) for x in (x1, x2))
    if p == 2 and (compute_mode == "use_mm_for_euclid_dist" or (compute_mode.endswith("if_necessary") and large)):
        batch = torch.broadcast_shapes(x1.shape[:-2], x2.shape[:-2])
        return aten._euclidean_dist(x1.expand(*batch, -1, -1), x2.expand(*batch, -1, -1))
    return torch.linalg.vector_norm(x1.unsqueeze(-2) - x2.unsqueeze(-3), p, -1)


@replacement(aten._cdist_forward, aten._cdist_forward.default)
def cdist_forward(x1: torch.Tensor, x2: torch.Tensor, p: float, compute_mode: int | None) -> torch.Tensor:
    return cdist(x1, x2, p, _COMPUTE_MODES[compute_mode or 0])


@replacement(torch.pdist, aten._pdist_forward, aten._pdist_forward.default)
def pdist(input: torch.Tensor, p: float = 2) -> torch.Tensor:
    rows = input.shape[0]
    numbers = torch.arange(rows)
    # Row i is paired with the rows after it, and starts[i] is the place of its first pair.
    starts = numbers * (2 * rows - numbers - 1) // 2
    places = torch.arange(rows * (rows - 1) // 2)
    first = torch.searchsorted(starts, places, right=True) - 1
    second = places - starts[first] + first + 1
    return torch.linalg.vector_norm(input.index_select(0, first) - input.index_select(0, second), p, -1)
