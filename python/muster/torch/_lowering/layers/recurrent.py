"""RNN, GRU and LSTM layers. The loop over time of each layer and direction is one op, whatever its length."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch.nn import functional as F

from muster.torch._lowering.array import Array, emit_several
from muster.torch._lowering.dtypes import wide
from muster.torch._lowering.layers.own_ops import define_op, refuse_second_derivative
from muster.torch._lowering.registry import replacement, rule
from muster.torch._trace import Ref

Tensors = tuple[torch.Tensor, ...]

# For each kind of layer: its gates, and how many numbers the kernel saves for each unit at each step.
_GATES = {"lstm": 4, "gru": 3, "tanh": 1, "relu": 1}
_SAVED = {"lstm": 6, "gru": 5, "tanh": 1, "relu": 1}


def _results(inputs: torch.Tensor, hidden: torch.Tensor, cell: torch.Tensor, *others: Any) -> Tensors:
    kind, rows = others[-2], inputs.shape[0]
    states, saved = (rows, hidden.shape[1]), (rows, inputs.shape[1] // _GATES[kind] * _SAVED[kind])
    return tuple(inputs.new_empty(shape) for shape in (states, hidden.shape, cell.shape, states, saved))


def _gradient_results(
    doutputs: torch.Tensor, dhidden: torch.Tensor, dcell: torch.Tensor, weights: torch.Tensor, *_: Any
) -> Tensors:
    gates = doutputs.shape[0], weights.shape[0]
    return tuple(doutputs.new_empty(shape) for shape in (gates, dhidden.shape, dcell.shape, gates, doutputs.shape))


def _save(ctx: Any, inputs: Any, output: Tensors) -> None:
    _, _, _, weights, projection, _, batch_sizes, ctx.kind, ctx.reverse = inputs
    ctx.mark_non_differentiable(*output[3:])
    ctx.save_for_backward(weights, projection, batch_sizes, *output[3:])


def _gradient(ctx: Any, doutputs: torch.Tensor, dhidden: torch.Tensor, dcell: torch.Tensor, *_: Any) -> tuple[Any, ...]:
    refuse_second_derivative(
        "a recurrent layer", "write the layer as a loop over nn.LSTMCell, nn.GRUCell or nn.RNNCell"
    )
    weights, projection, batch_sizes, previous, saved = ctx.saved_tensors
    dinputs, dhidden, dcell, dproducts, dstates = _RECURRENCE_GRADIENT(
        doutputs, dhidden, dcell, weights.t(), projection.t(), saved, batch_sizes, ctx.kind, ctx.reverse
    )
    dprojection = None
    if projection.numel() > 0:
        _, _, _, output_gate, _, squashed_cell = saved.chunk(_SAVED["lstm"], 1)
        dprojection = (output_gate * squashed_cell).t() @ dstates
    return dinputs, dhidden, dcell, previous.t() @ dproducts, dprojection, dproducts.sum(0), None, None, None


# The arguments and results of both are those of Muster's TorchRecurrence and TorchRecurrenceGrad.
_SIGNATURE = (
    "(Tensor rows, Tensor hidden, Tensor cell, Tensor weights, Tensor projection, Tensor {}, Tensor batch_sizes,"
    " str kind, bool reverse) -> (Tensor, Tensor, Tensor, Tensor, Tensor)"
)
_RECURRENCE = define_op("recurrence" + _SIGNATURE.format("bias"), _results, _gradient, _save)
_RECURRENCE_GRADIENT = define_op("recurrence_gradient" + _SIGNATURE.format("saved"), _gradient_results)


def _emit(op: str, out: tuple[Ref, ...], *operands: Any) -> list[Array]:
    *arrays, kind, reverse = operands
    results = [(wide(ref.dtype), ref.shape) for ref in out]
    return emit_several(op, [x.widened() for x in arrays], results, kind=kind, reverse=reverse)


rule(_RECURRENCE)(functools.partial(_emit, "TorchRecurrence"))
rule(_RECURRENCE_GRADIENT)(functools.partial(_emit, "TorchRecurrenceGrad"))


def _one_direction(
    kind: str,
    rows: torch.Tensor,
    batch_sizes: torch.Tensor,
    states: Sequence[torch.Tensor],
    params: Sequence[torch.Tensor],
    reverse: bool,
) -> Tensors:
    """The outputs and the last states. `params` has two weights, then perhaps two biases, then perhaps a projection."""
    input_weights, hidden_weights, *others = params
    projection = others.pop().t() if len(others) % 2 else rows.new_zeros(0, 0)
    input_bias, hidden_bias = others or (None, rows.new_zeros(hidden_weights.shape[0]))
    hidden = states[0]
    cell = states[1] if kind == "lstm" else rows.new_zeros(hidden.shape[0], 0)
    inputs = F.linear(rows, input_weights, input_bias)
    results = _RECURRENCE(inputs, hidden, cell, hidden_weights.t(), projection, hidden_bias, batch_sizes, kind, reverse)
    return tuple(results[: 1 + len(states)])


def _layers(
    kind: str,
    x: torch.Tensor,
    batch_sizes: torch.Tensor,
    hx: Any,
    params: Sequence[torch.Tensor],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
) -> Tensors:
    """`x` is packed rows, or else [steps, batch, features]. Dropout draws in that shape, as it does in PyTorch."""
    directions = 2 if bidirectional else 1
    share = len(params) // (num_layers * directions)
    last_states = []
    for layer in range(num_layers):
        if layer > 0 and train and dropout > 0:
            x = torch.dropout(x, dropout, train)
        rows, outputs = x.flatten(0, -2), []
        for index in range(layer * directions, (layer + 1) * directions):
            states = [state[index] for state in (hx if kind == "lstm" else [hx])]
            own = params[index * share : (index + 1) * share]
            output, *last = _one_direction(kind, rows, batch_sizes, states, own, reverse=index % directions == 1)
            outputs.append(output)
            last_states.append(last)
        joined = torch.cat(outputs, 1) if bidirectional else outputs[0]
        x = joined.view(*x.shape[:-1], joined.shape[1])
    return x, *map(torch.stack, zip(*last_states))


def _recurrent(kind: str, x: torch.Tensor, *arguments: Any) -> Tensors:
    if isinstance(arguments[2], (list, tuple)):  # The parameters come third only in the overload for packed sequences.
        return _layers(kind, x, *arguments)
    *settings, batch_first = arguments
    steps = x.transpose(0, 1) if batch_first else x
    y, *states = _layers(kind, steps, torch.full(steps.shape[:1], steps.shape[1], dtype=torch.int64), *settings)
    return y.transpose(0, 1) if batch_first else y, *states


replacement(torch.lstm)(functools.partial(_recurrent, "lstm"))
replacement(torch.gru)(functools.partial(_recurrent, "gru"))
replacement(torch.rnn_tanh)(functools.partial(_recurrent, "tanh"))
replacement(torch.rnn_relu)(functools.partial(_recurrent, "relu"))
