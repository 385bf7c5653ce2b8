"""Traces a step for all shapes of batch that it will meet, and makes sure that each trace does what PyTorch does."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence

import torch

from muster.torch import _comparison, _patches, _reference
from muster.torch._attributes import Attributes
from muster.torch._data import Batches, Shapes, describe, seeded
from muster.torch._errors import TraceError, line_of
from muster.torch._recorder import Input, NeedsFixedSizes, record
from muster.torch._step import NotAScalar, Step, tensors_of
from muster.torch._tensors import has_same_bits
from muster.torch._trace import Trace
from muster.torch._variants import Variant

# Code that treats each size of batch apart, as a loop over its rows does, needs a trace for each.
MAX_TRACES = 64
_CALLS_COMPARED = 16


class FailsInPyTorch(ValueError):
    """The user's code raised on a batch, before Muster had any part in it."""


def run_in_pytorch(step: Step, columns: Sequence[torch.Tensor], owner: str) -> _reference.Run:
    try:
        return _reference.run(step, columns)
    except NotAScalar as error:
        raise ValueError(str(error)) from None
    except Exception as error:
        summary = str(error).strip().partition("\n")[0]
        line = line_of(error)
        place = f"\n  {line}" if line else ""
        cause = f"{type(error).__name__}: {summary}{place}"
        raise FailsInPyTorch(f"PyTorch itself fails on a batch of {owner} ({describe(columns)}): {cause}") from error


def check_changes(step: Step, changed: Sequence[str]) -> None:
    tensors, buffers = tensors_of(step.model), dict(step.model.named_buffers())
    for name in changed:
        if name not in tensors:
            raise ValueError(f"the model makes {name} as it runs; call it once before training")
        if name not in buffers:
            raise ValueError(f"the model writes to its parameter {name} as it runs, which only the optimiser may do")


def _record(step: Step, batch: Sequence[Input], columns: Sequence[torch.Tensor], first: _reference.Run) -> Trace:
    tensors = tensors_of(step.model)
    parameters = dict(step.model.named_parameters())
    inputs = []
    for name, tensor in tensors.items():
        may_change = name in step.changing or name in first.changed
        inputs.append(Input(tensor.dtype, tensor.shape, name in step.trained, tensor, is_fixed=not may_change))

    def function(given: list[torch.Tensor]) -> Sequence[torch.Tensor | None]:
        return step.on(dict(zip(tensors, given)), given[len(tensors) :])

    # PyTorch cannot run a step in the middle of a trace, so the branches that only check their data are found first.
    insisted = {line: _reference.insisted_outcome(step, columns, first, line) for line in first.branches if line}
    attributes = Attributes(step.model, step.variables)
    try:
        trace = record(function, [*inputs, *batch], insisted.get)
    finally:
        attributes.restore()  # They may hold fake tensors.

    for name, before, after in zip(tensors, trace.inputs, trace.outputs[len(step.result_names) :]):
        if after is before:
            continue
        if name in parameters:
            check_changes(step, [name])
        if before in trace.read_by_python:
            raise TraceError(
                f"the model reads the buffer {name} in Python, and also changes it", "keep its value in a tensor"
            )
        if after is None or after.shape != before.shape or after.dtype != before.dtype:
            raise ValueError(f"the model changes the shape or the dtype of its buffer {name} as it runs")
    return trace


def _checked_trace(step: Step, batches: Batches, shapes: Shapes) -> Trace:
    columns, owner = batches.example(shapes)
    start = Attributes(step.model, step.variables)
    first = run_in_pytorch(step, columns, owner)
    check_changes(step, first.changed)
    try:
        trace = _record(step, batches.axes(shapes), columns, first)
    except NeedsFixedSizes:
        trace = _record(step, [Input(column.dtype, column.shape) for column in columns], columns, first)
    constants = set(map(id, trace.constants.values()))
    caches = {name: tensor for name, tensor in start.new_tensors().items() if id(tensor) in constants}

    # A trace freezes the step's Python state. To see whether that matters, PyTorch runs with later states.
    step.own_state.update(start.changed())
    traced = Attributes(step.model, step.variables)
    if start.changed():
        run_in_pytorch(step, columns, owner)
    evolving = traced.changed()
    with traced.counters_far_ahead():
        truth = _run_without_python_draws(step, columns, owner)
        _reference.check_draws_are_fresh(first, truth)
        difference = _comparison.difference(step, trace, columns, truth)
        if difference is None and evolving and not _repeats(step, columns, truth):
            difference = "PyTorch's own results change from call to call"
    if difference is None:
        if caches:
            start.restore()
            _check_caches(step, columns, caches)
        return trace

    cause = f"a traced step does not match PyTorch's: {difference}"
    if evolving:
        cause += f", and the model changes its variable or attribute {evolving[0]} at each call"
        raise TraceError(cause, "keep what lasts from step to step in a buffer", step.line)
    raise TraceError(cause, "remove what depends on Python's state, such as a counter or the time", step.line)


def _run_without_python_draws(step: Step, columns: Sequence[torch.Tensor], owner: str) -> _reference.Run:
    generators = _reference.python_generators()
    run = run_in_pytorch(step, columns, owner)
    if _reference.python_generators() != generators:
        line = _reference.line_of_python_draw(lambda: _reference.run(step, columns))
        cause = "the model draws from Python's or NumPy's generator, which a trace cannot follow"
        raise TraceError(cause, "draw with torch.rand", line)
    return run


def _check_caches(step: Step, columns: Sequence[torch.Tensor], caches: Mapping[str, torch.Tensor]) -> None:
    """What a model keeps from its first call is a constant of the trace, so other data and weights must agree."""
    start = Attributes(step.model, step.variables)
    with contextlib.suppress(Exception):  # The model may refuse a batch with a row twice, which then shows nothing.
        _reference.run(step, [torch.cat([column[:-1], column[:1]]) for column in columns], noise=1e-2)
    for name, tensor in start.new_tensors().items():
        if name in caches and not has_same_bits(tensor, caches[name]):
            cause = f"the model sets its attribute {name} at its first call, from the batch or the weights"
            raise TraceError(cause, "set it before training", step.line)


def _repeats(step: Step, columns: Sequence[torch.Tensor], truth: _reference.Run) -> bool:
    """Whether the next calls give the same results, which they do not if something happens at every tenth, say."""
    for _ in range(_CALLS_COMPARED):
        for new, old in zip(_reference.run(step, columns, draws=truth.draws).results, truth.results):
            if not (new is old or (new is not None and old is not None and _comparison.is_close(new, old))):
                return False
    return True


def _is_right_for(step: Step, trace: Trace, batches: Batches, shapes: Shapes) -> bool:
    columns, owner = batches.example(shapes)
    return _comparison.difference(step, trace, columns, run_in_pytorch(step, columns, owner)) is None


def trace_all(step: Step, batches: Batches, *, skip_failures: bool = False) -> list[Variant]:
    """Most models need one trace. With `skip_failures`, shapes on which PyTorch fails get none, unless all do."""
    variants: list[Variant] = []
    failures: list[FailsInPyTorch] = []
    for shapes in batches.shapes():
        sizes = batches.sizes(shapes)
        if any(variant.takes(sizes) for variant in variants):
            continue
        if len(variants) == MAX_TRACES:
            cause = f"the model's code differs for more than {MAX_TRACES} shapes of batch"
            raise TraceError(cause, "avoid loops over a batch's rows, and float() or int() of its size", step.line)
        attributes = Attributes(step.model, step.variables)
        try:
            with _patches.TRACING_LOCK, seeded(len(variants)):
                # One graph for all sizes is faster than a choice among graphs, which keeps the engine from fusing.
                # A test has no gradients to compare, and a layer that is skipped may still be an identity.
                may_share = variants and step.trained and sizes == {"rows": 1}
                if may_share and _is_right_for(step, variants[0].trace, batches, shapes):
                    variants[0].admit(sizes)
                else:
                    variants.append(Variant(_checked_trace(step, batches, shapes), sizes))
        except FailsInPyTorch as error:
            if not skip_failures:
                raise
            failures.append(error)
        finally:
            attributes.restore()
    if not variants:
        raise failures[0]
    return variants
