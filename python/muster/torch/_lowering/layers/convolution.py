"""Convolutions of one to three dimensions, their transposes and their gradients."""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Sequence
from typing import Any

import torch

from muster.torch._lowering import ops
from muster.torch._lowering.array import Array, Shape, emit, inverse, permute, reshape
from muster.torch._lowering.layers.channels import channels_first, channels_last, filter_order
from muster.torch._lowering.layers.products import add_bias
from muster.torch._lowering.registry import replacement, rule
from muster.torch._trace import Ref

aten = torch.ops.aten


@dataclasses.dataclass
class _Planar:
    """A convolution of images, with channels last. The kernels find the number of groups from the shapes."""

    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]

    def output(self, x: Array, filters: Array, shape: Shape) -> Array:
        op, stored = self._kernel(x.shape, filters.shape, x.dtype)
        return self._emit(op, [x, reshape(filters, stored)], shape)

    def input_gradient(self, dy: Array, filters: Array, shape: Shape) -> Array:
        op, stored = self._kernel(shape, filters.shape, dy.dtype)
        return self._emit(f"{op}BackpropInput", [shape, reshape(filters, stored), dy], shape)

    def filter_gradient(self, x: Array, dy: Array, shape: Shape) -> Array:
        op, stored = self._kernel(x.shape, shape, x.dtype)
        return reshape(self._emit(f"{op}BackpropFilter", [x, stored, dy], stored), shape)

    @staticmethod
    def _kernel(images: Shape, filters: Shape, dtype: torch.dtype) -> tuple[str, Shape]:
        """The op, and the shape in which it takes the filters."""
        if filters[2] == 1 and images[3] != 1 and dtype.is_floating_point:
            return "DepthwiseConv2dNative", (*filters[:2], images[3], filters[3] // images[3])
        return "Conv2D", filters

    def _emit(self, op: str, inputs: list[Any], shape: Shape) -> Array:
        dtype = inputs[-1].dtype
        down, across = self.padding
        window = {"strides": [1, *self.stride, 1], "dilations": [1, *self.dilation, 1]}
        margins = [0, 0, down, down, across, across, 0, 0]
        return emit(op, inputs, dtype, shape, T=dtype, padding="EXPLICIT", explicit_paddings=margins, **window)


@dataclasses.dataclass
class _Linear:
    """A convolution of sequences is one of images with a single row."""

    planar: _Planar

    def output(self, x: Array, filters: Array, shape: Shape) -> Array:
        return reshape(self.planar.output(ops.unsqueeze(x, 1), ops.unsqueeze(filters, 0), self._one_row(shape)), shape)

    def input_gradient(self, dy: Array, filters: Array, shape: Shape) -> Array:
        dx = self.planar.input_gradient(ops.unsqueeze(dy, 1), ops.unsqueeze(filters, 0), self._one_row(shape))
        return reshape(dx, shape)

    def filter_gradient(self, x: Array, dy: Array, shape: Shape) -> Array:
        return reshape(self.planar.filter_gradient(ops.unsqueeze(x, 1), ops.unsqueeze(dy, 1), (1, *shape)), shape)

    @staticmethod
    def _one_row(shape: Shape) -> Shape:
        return shape[0], 1, *shape[1:]


@dataclasses.dataclass
class _Spatial:
    """A convolution of volumes is a sum, over the taps in depth, of convolutions of the planes under each tap."""

    planar: _Planar
    stride: int
    padding: int
    dilation: int

    def output(self, x: Array, filters: Array, shape: Shape) -> Array:
        flat = (shape[0] * shape[1], *shape[2:])
        planes = self._planes(x, filters.shape[0], shape[1])
        terms = [self.planar.output(under, ops.select(filters, 0, tap), flat) for tap, under in enumerate(planes)]
        return reshape(functools.reduce(operator.add, terms), shape)

    def input_gradient(self, dy: Array, filters: Array, shape: Shape) -> Array:
        batch, depth = dy.shape[:2]
        padded = (batch, shape[1] + 2 * self.padding, *shape[2:])
        terms = []
        for tap in range(filters.shape[0]):
            flat = self.planar.input_gradient(
                ops.flatten(dy, 0, 1), ops.select(filters, 0, tap), (batch * depth, *shape[2:])
            )
            bounds = ops.slice_bounds(1, tap * self.dilation, tap * self.dilation + depth * self.stride, self.stride)
            terms.append(
                emit("StridedSliceGrad", [padded, *bounds, reshape(flat, (batch, depth, *shape[2:]))], dy.dtype, padded)
            )
        return ops.narrow(functools.reduce(operator.add, terms), 1, self.padding, shape[1])

    def filter_gradient(self, x: Array, dy: Array, shape: Shape) -> Array:
        planes = self._planes(x, shape[0], dy.shape[1])
        return ops.stack([self.planar.filter_gradient(under, ops.flatten(dy, 0, 1), shape[1:]) for under in planes], 0)

    def _planes(self, x: Array, taps: int, depth: int) -> list[Array]:
        """For each tap, the planes that it reads, as one batch of images."""
        padded = ops.pad(x, [(self.padding, self.padding), (0, 0), (0, 0), (0, 0)])
        return [
            ops.flatten(ops.narrow(padded, 1, tap * self.dilation, depth, self.stride), 0, 1) for tap in range(taps)
        ]


def _for_each_axis(values: Sequence[int], axes: int) -> list[int]:
    return list(values) * axes if len(values) == 1 else list(values)


def _geometry(axes: int, *settings: Sequence[int]) -> _Planar | _Linear | _Spatial:
    stride, padding, dilation = (_for_each_axis(values, axes) for values in settings)
    if axes == 1:
        return _Linear(_Planar([1, *stride], [0, *padding], [1, *dilation]))
    planar = _Planar(stride[-2:], padding[-2:], dilation[-2:])
    return planar if axes == 2 else _Spatial(planar, stride[0], padding[0], dilation[0])


def _with_room(x: Array, output_padding: Sequence[int], stride: Sequence[int]) -> Array:
    """A transposed convolution's input, as the gradient of the plain convolution that goes the other way.

    That one has more outputs than `x` has positions if the output's padding is a whole stride or more.
    """
    pairs = zip(_for_each_axis(output_padding, x.rank - 2), _for_each_axis(stride, x.rank - 2))
    return ops.pad(x, [*((0, margin // step) for margin, step in pairs), (0, 0)])


@rule(aten.convolution.default)
def convolution(
    out: Ref,
    input: Array,
    weight: Array,
    bias: Array | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
) -> Array:
    geometry = _geometry(input.rank - 2, stride, padding, dilation)
    x, filters = channels_last(input.widened()), permute(weight.widened(), filter_order(weight.rank))
    shape = (out.shape[0], *out.shape[2:], out.shape[1])
    if transposed:
        y = geometry.input_gradient(_with_room(x, output_padding, stride), filters, shape)
    else:
        y = geometry.output(x, filters, shape)
    return channels_first(y if bias is None else add_bias(y, bias))


@rule(aten.convolution_backward.default)
def convolution_backward(
    out: tuple[Ref | None, ...],
    grad_output: Array,
    input: Array,
    weight: Array,
    bias_sizes: Any,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
    output_mask: list[bool],
) -> tuple[Array, Array, Array]:
    """Gives all three gradients. The builder drops those that nothing uses."""
    geometry = _geometry(input.rank - 2, stride, padding, dilation)
    order = filter_order(weight.rank)
    x, dy, filters = (
        channels_last(input.widened()),
        channels_last(grad_output.widened()),
        permute(weight.widened(), order),
    )
    if transposed:
        roomy = _with_room(x, output_padding, stride)
        dx = geometry.output(dy, filters, roomy.shape)
        for axis in range(1, x.rank - 1):
            dx = ops.narrow(dx, axis, 0, x.shape[axis])
        dfilters = geometry.filter_gradient(dy, roomy, filters.shape)
    else:
        dx = geometry.input_gradient(dy, filters, x.shape)
        dfilters = geometry.filter_gradient(x, dy, filters.shape)
    dbias = emit("BiasAddGrad", [dy], dy.dtype, dy.shape[-1:], T=dy.dtype)
    return channels_first(dx), permute(dfilters, inverse(order)), dbias


@replacement(torch.conv_tbc)
def conv_tbc(input: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, pad: int = 0) -> torch.Tensor:
    return (
        torch.conv1d(input.permute(1, 2, 0), weight.permute(2, 1, 0), bias, padding=pad).permute(2, 0, 1).contiguous()
    )
