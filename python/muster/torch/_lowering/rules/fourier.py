"""Fourier transforms, one axis at a time. All of `torch.fft`, `stft` and `istft` come down to these three ops."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch

from muster.torch._lowering import ops
from muster.torch._lowering.array import Array, as_array, emit, integers
from muster.torch._lowering.registry import rule
from muster.torch._trace import Ref, Size

aten = torch.ops.aten


def _complex_transform(op: str, x: Array, axes: Sequence[int]) -> Array:
    for axis in axes:
        rows = ops.move_axis(x, axis, -1)
        x = ops.move_axis(emit(op, [rows], x.dtype, rows.shape, Tcomplex=x.dtype), -1, axis)
    return x


def _real_transform(op: str, x: Array, axis: int, length: Size, out: Ref) -> Array:
    rows = ops.move_axis(x, axis, -1)
    inputs, shape = [rows, integers([length]).to(torch.int32)], [*rows.shape[:-1], out.shape[axis]]
    transformed = emit(op, inputs, out.dtype, shape, Treal=out.dtype.to_real(), Tcomplex=out.dtype.to_complex())
    return ops.move_axis(transformed, -1, axis)


def _normalized(x: Array, lengths: Sequence[Size], normalization: int, forward: bool) -> Array:
    """PyTorch divides by the number of points to the power `normalization / 2`, and an inverse kernel by it once."""
    exponent = (0 if forward else 1) - normalization / 2
    return x if exponent == 0 else x * as_array(math.prod(lengths), torch.float64) ** exponent


@rule(aten._fft_c2c)
def complex_to_complex(out: Ref, x: Array, dim: Sequence[int], normalization: int, forward: bool) -> Array:
    transformed = _complex_transform("FFT" if forward else "IFFT", x, dim)
    return _normalized(transformed, [x.shape[axis] for axis in dim], normalization, forward)


@rule(aten._fft_r2c)
def real_to_complex(out: Ref, x: Array, dim: Sequence[int], normalization: int, onesided: bool) -> Array:
    if not onesided:
        return complex_to_complex(out, x.to(out.dtype), dim, normalization, forward=True)
    transformed = _complex_transform("FFT", _real_transform("RFFT", x, dim[-1], x.shape[dim[-1]], out), dim[:-1])
    return _normalized(transformed, [x.shape[axis] for axis in dim], normalization, forward=True)


@rule(aten._fft_c2r)
def complex_to_real(out: Ref, x: Array, dim: Sequence[int], normalization: int, last_dim_size: Size) -> Array:
    transformed = _real_transform("IRFFT", _complex_transform("IFFT", x, dim[:-1]), dim[-1], last_dim_size, out)
    return _normalized(transformed, [out.shape[axis] for axis in dim], normalization, forward=False)
