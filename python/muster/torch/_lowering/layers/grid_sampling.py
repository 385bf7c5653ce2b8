"""Sampling of images and volumes at given positions, in plain ops that autograd differentiates."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch.nn import functional as F

from muster.torch._lowering.layers.resampling import cubic
from muster.torch._lowering.registry import replacement

aten = torch.ops.aten

# In the order of ATen's numbers for them.
_MODES = ("bilinear", "nearest", "bicubic")
_PADDINGS = ("zeros", "border", "reflection")


def _brought_inside(x: torch.Tensor, size: int, padding: str, aligned: bool) -> torch.Tensor:
    if padding == "zeros":
        return x
    if padding == "reflection" and size > 1:
        start, span = (0.0, size - 1) if aligned else (-0.5, size)
        distance = (x - start).abs()
        flips = (distance.detach() / span).floor()
        rest = distance - flips * span
        x = torch.where(flips % 2 == 0, rest, span - rest) + start
    # Not clamp, which would pass a gradient at the edges themselves.
    return torch.where(x <= 0, 0, torch.where(x >= size - 1, size - 1, x))


def _taps(
    coordinates: torch.Tensor, size: int, mode: str, padding: str, aligned: bool
) -> tuple[torch.Tensor, torch.Tensor]:
    """The weights and indices along one axis, each [batch, points, taps]. A tap outside the image has weight zero."""
    x = (coordinates + 1) / 2 * (size - 1) if aligned else ((coordinates + 1) * size - 1) / 2
    if mode == "bicubic":
        positions = x.detach().floor() + torch.arange(-1, 3)
        weights = cubic((x - positions) * torch.tensor([1, 1, -1, -1]))
        positions = _brought_inside(positions, size, padding, aligned)
    elif mode == "nearest":
        positions = _brought_inside(x, size, padding, aligned).round()
        weights = positions - positions.detach() + 1  # So the grid gets a gradient of zeros, as in PyTorch.
    else:
        x = _brought_inside(x, size, padding, aligned)
        first = x.detach().floor()
        positions, weights = first + torch.arange(2), torch.cat([first + 1 - x, x - first], -1)
    inside = (positions >= 0) & (positions <= size - 1)
    return torch.where(inside, weights, 0), torch.where(inside, positions, 0).long()


@replacement(F.grid_sample)
def grid_sample(
    input: torch.Tensor,
    grid: torch.Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Any:
    if (
        mode not in _MODES
        or padding_mode not in _PADDINGS
        or grid.dim() != input.dim()
        or grid.shape[-1] != input.dim() - 2
    ):
        return NotImplemented  # PyTorch raises its own error.
    batch, channels, *sizes = input.shape
    points = grid.reshape(batch, math.prod(grid.shape[1:-1]), len(sizes))
    # Each is [batch, points, taps], over the axes so far. An index counts the pixels of the whole batch.
    weights, indices = grid.new_ones(1, 1, 1), torch.arange(batch).view(batch, 1, 1)
    for size, coordinates in zip(sizes, reversed(points.split(1, -1))):  # A grid has the last axis first.
        shares, positions = _taps(coordinates, size, mode, padding_mode, bool(align_corners))
        weights = (weights.unsqueeze(-1) * shares.unsqueeze(-2)).flatten(2)
        indices = (indices.unsqueeze(-1) * size + positions.unsqueeze(-2)).flatten(2)
    pixels = F.embedding(indices, input.movedim(1, -1).flatten(0, -2))
    return (pixels * weights.unsqueeze(-1)).sum(2).view(*grid.shape[:-1], channels).movedim(-1, 1).contiguous()


@replacement(
    torch.grid_sampler, torch.grid_sampler_2d, torch.grid_sampler_3d, aten.grid_sampler_2d, aten.grid_sampler_2d.default
)
def grid_sampler(
    input: torch.Tensor, grid: torch.Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Any:
    return grid_sample(input, grid, _MODES[interpolation_mode], _PADDINGS[padding_mode], align_corners)


@replacement(F.affine_grid)
def affine_grid(theta: torch.Tensor, size: list[int], align_corners: bool | None = None) -> Any:
    sizes = list(size[2:])
    if len(sizes) not in (2, 3) or theta.shape[1:] != (len(sizes), len(sizes) + 1):
        return NotImplemented  # PyTorch raises its own error.
    lines = [(2 * torch.arange(n, dtype=theta.dtype) - (n - 1)) / max(n - 1 if align_corners else n, 1) for n in sizes]
    points = torch.stack([*reversed(torch.meshgrid(*lines, indexing="ij")), theta.new_ones(sizes)], -1)
    return (points.flatten(0, -2) @ theta.transpose(1, 2)).view(theta.shape[0], *sizes, len(sizes))
