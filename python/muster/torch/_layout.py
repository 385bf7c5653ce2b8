"""Stores weights with their axes in the order that the kernels read, so that no step has to transpose them."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, Optional

import torch

from muster import _core
from muster.torch._lowering.array import inverse
from muster.torch._lowering.layers.channels import filter_order
from muster.torch._trace import Call, Ref, Trace, leaves

aten = torch.ops.aten

# A tensor is stored as `tensor.permute(order)`. None means as it is.
Order = Optional[tuple[int, ...]]


def stored_orders(trace: Trace) -> list[Order]:
    """The best order for each input. Any order gives the same results, but for rounding."""
    readers: dict[Ref, list[Call]] = {ref: [] for ref in trace.inputs}
    for call in trace.calls:
        for leaf in leaves((call.args, call.kwargs)):
            if isinstance(leaf, Ref) and leaf in readers:
                readers[leaf].append(call)
    return [_order_for(ref, readers[ref]) for ref in trace.inputs]


def _order_for(ref: Ref, readers: list[Call]) -> Order:
    if not readers or not all(isinstance(size, int) for size in ref.shape):
        return None
    first = readers[0]
    if first.op is aten.convolution.default and first.args[1] is ref:
        return filter_order(len(ref.shape))
    # A linear layer starts by transposing its weight. An embedding that shares the weight reads it by rows.
    if (
        first.op is aten.t.default
        and len(ref.shape) == 2
        and all(call.op is not aten.embedding.default for call in readers)
    ):
        return 1, 0
    return None


def to_stored(x: Any, order: Order) -> Any:
    """Takes a tensor, of which it gives a view, or an expression."""
    if order is None:
        return x
    if isinstance(x, torch.Tensor):
        return x.permute(order)
    result = _core.Type.tensor(x.dtype, [x.shape[axis] for axis in order])
    return _core.raw_op("Transpose", [x, _core.constant(list(order), "int64")], {}, result)


def from_stored(x: Any, order: Order) -> Any:
    return to_stored(x, order and tuple(inverse(order)))


def permuted(trace: Trace, input_orders: Sequence[Order], output_orders: Sequence[Order]) -> Trace:
    """The same trace, taking and giving its tensors in these orders. Those past the end of a list stay as they are."""
    inputs, outputs = list(trace.inputs), list(trace.outputs)
    before, after = [], []
    for i, order in enumerate(input_orders):
        if order is not None:
            inputs[i] = _stored(trace.inputs[i], order)
            before.append(Call(aten.permute.default, (inputs[i], inverse(order)), {}, trace.inputs[i], None))
    for i, (output, order) in enumerate(zip(trace.outputs, output_orders)):
        if order is not None and output is not None:
            outputs[i] = _stored(output, order)
            after.append(Call(aten.permute.default, (output, list(order)), {}, outputs[i], None))
    return dataclasses.replace(trace, inputs=inputs, calls=[*before, *trace.calls, *after], outputs=outputs)


def _stored(ref: Ref, order: tuple[int, ...]) -> Ref:
    shape, strides = (tuple(sizes[axis] for axis in order) for sizes in (ref.shape, ref.strides))
    return Ref(ref.dtype, shape, strides, ref.offset)
