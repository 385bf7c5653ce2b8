"""Compares Muster's run of a trace with PyTorch's run of the same step."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch

import muster
from muster import _core
from muster.torch import _lowering, _reference, _tensors
from muster.torch._step import Step, tensors_of
from muster.torch._trace import Ref, Trace, leaves

# A result may be off by this share of its norm, or by so many times what rounding alone does to it.
_TOLERANCE = 1e-3
_ROUNDING_MARGIN = 10
# A gradient that is zero in exact arithmetic, as that of a bias before a normalisation, holds only rounding errors. So
# each may also be off by this share of the tolerance for all of them together.
_SHARE_OF_WHOLE = 1e-2
# How often rounding's effect is sampled. One sample can be small by chance.
_ROUNDING_RUNS = 3


def _run_in_muster(
    trace: Trace, inputs: Sequence[torch.Tensor], draws: Sequence[torch.Tensor]
) -> list[torch.Tensor | None]:
    # What the step leaves as it is need not make the trip.
    computed = [
        index for index, output in enumerate(trace.outputs) if output is not None and output not in trace.inputs
    ]
    given = [*inputs, *draws]

    def body(argument: _core.Expr) -> _core.Expr:
        parts = [argument[index] for index in range(len(given))]
        drawn = dict(zip(trace.draws, parts[len(inputs) :]))
        results = _lowering.lower(trace, parts[: len(inputs)], draw=drawn.__getitem__)
        return _core.make_tuple([results[index] for index in computed])

    types = [*map(_tensors.type_of, trace.inputs), *map(_tensors.type_of, draws)]
    results = dict(zip(computed, _tensors.invoke(_core.build(_core.Type.tuple(types), body), given)))
    unchanged: dict[Ref | None, torch.Tensor] = dict(zip(trace.inputs, inputs))
    return [results.get(index, unchanged.get(output)) for index, output in enumerate(trace.outputs)]


def _distance(value: torch.Tensor | None, truth: torch.Tensor | None) -> float:
    """Over the elements that are finite in the truth."""
    if value is None or truth is None or value.shape != truth.shape:
        return 0.0 if value is truth else math.inf
    if value.data_ptr() == truth.data_ptr():
        return 0.0
    wide = torch.complex128 if truth.is_complex() else torch.float64
    distance = float(torch.where(truth.isfinite(), value.to(wide) - truth.to(wide), 0).norm())
    return math.inf if math.isnan(distance) else distance


def _norm(value: torch.Tensor | None) -> float:
    return 0.0 if value is None else _distance(torch.zeros_like(value), value)


def is_close(value: torch.Tensor, truth: torch.Tensor) -> bool:
    return _distance(value, truth) <= _TOLERANCE * _norm(truth)


def _coarsest_rounding(trace: Trace) -> float:
    dtypes = {leaf.dtype for call in trace.calls for leaf in leaves(call.result) if isinstance(leaf, Ref)}
    return max((float(torch.finfo(dtype).eps) for dtype in dtypes if dtype.is_floating_point), default=0.0)


def difference(step: Step, trace: Trace, columns: Sequence[torch.Tensor], truth: _reference.Run) -> str | None:
    """Says what differs by more than rounding explains, if anything does."""
    if len(truth.draws) != len(trace.draws):
        return f"it makes {len(truth.draws)} random draws in PyTorch, and {len(trace.draws)} when it is traced"
    tensors = tensors_of(step.model)
    try:
        ours = _run_in_muster(trace, [*(tensor.detach() for tensor in tensors.values()), *columns], truth.draws)
    except muster.Error as error:
        return f"it fails in Muster ({error.details()})"

    # A tensor that neither side changed is not compared: frozen weights can be most of a large model.
    names = [*step.result_names, *tensors]
    first_tensor = len(step.result_names)
    compared = [
        index
        for index, name in enumerate(names)
        if index < first_tensor
        or name in truth.changed
        or trace.outputs[index] is not trace.inputs[index - first_tensor]
    ]
    errors = {index: _distance(ours[index], truth.results[index]) for index in compared}
    norms = {index: _norm(truth.results[index]) for index in compared}
    gradients = range(1, 1 + len(step.trained))
    floor = _SHARE_OF_WHOLE * math.hypot(*(norms[index] for index in gradients))
    rounding = _coarsest_rounding(trace)
    tolerance = max(_TOLERANCE, rounding)  # A 16-bit result cannot be closer than its own last digit.
    allowed = {index: tolerance * max(norms[index], floor if index in gradients else 0) for index in compared}

    def first_wrong() -> int | None:
        return next((index for index in compared if errors[index] > allowed[index]), None)

    def moves_with(noise: float) -> dict[int, float]:
        other = _reference.run(step, columns, draws=truth.draws, noise=noise)
        return {index: _distance(other.results[index], truth.results[index]) for index in compared}

    # Rounding's effect is what one more rounding of each parameter does to PyTorch's own results. That can be told only
    # if they repeat without it.
    if first_wrong() is not None and not any(moves_with(0).values()):
        for _ in range(_ROUNDING_RUNS):
            for index, moved in moves_with(rounding).items():
                allowed[index] = max(allowed[index], _ROUNDING_MARGIN * moved if math.isfinite(moved) else 0)
            if first_wrong() is None:
                break
    wrong = first_wrong()
    return (
        None if wrong is None else f"{names[wrong]} is off by {errors[wrong]:.3g}, where its norm is {norms[wrong]:.3g}"
    )
