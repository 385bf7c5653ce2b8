"""Runs a step in PyTorch itself, on real data, and notes what a trace of it could not see."""

from __future__ import annotations

import dataclasses
import pickle
import random
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from muster.torch import _draws
from muster.torch._attributes import Attributes
from muster.torch._errors import Line, TraceError, current_line, is_users
from muster.torch._recorder import READS
from muster.torch._step import Step, tensors_of
from muster.torch._tensors import has_same_bits


def _stable_sort(x: torch.Tensor, dim: int = -1, descending: bool = False, **_: Any) -> Any:
    return tuple(torch.sort(x, dim=dim, descending=descending, stable=True))


def _stable_topk(x: torch.Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    return tuple(part.narrow(dim, 0, k).contiguous() if x.dim() else part for part in _stable_sort(x, dim, largest))


# PyTorch leaves the order of ties open, as among the equal times of a Cox loss. Muster keeps their order.
_STABLE: dict[Any, Any] = {
    torch.ops.aten.sort.default: _stable_sort,
    torch.ops.aten.sort.stable: _stable_sort,
    torch.ops.aten.topk.default: _stable_topk,
}


@dataclasses.dataclass
class Run:
    # The step's results, and after them what each of the model's tensors became.
    results: list[torch.Tensor | None] = dataclasses.field(default_factory=list)
    changed: list[str] = dataclasses.field(default_factory=list)
    draws: list[torch.Tensor] = dataclasses.field(default_factory=list)
    # For each random op, the state of its generator and its line.
    generators: list[tuple[bytes, Line | None]] = dataclasses.field(default_factory=list)
    # The outcomes of the branches on tensors, by their lines.
    branches: dict[Line | None, set[bool]] = dataclasses.field(default_factory=dict)


class _Observer(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, run: Run, draws: Sequence[torch.Tensor], flipped: Line | None) -> None:
        super().__init__()
        self._run, self._given_draws, self._flipped = run, draws, flipped

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        rewrite = _draws.rewrite_of(op)
        if rewrite is not None:
            if kwargs.get("generator") is not None:
                self._note_generator(kwargs["generator"])
                torch.rand((), generator=kwargs["generator"])  # The rewrite does not use it, and it must move on.
            with self:
                return rewrite(*args, **kwargs)
        if op in _draws.BASIC_DRAWS:
            return self._draw(op, args, kwargs)
        result = _STABLE.get(op, op)(*args, **kwargs)
        if op in READS and isinstance(result, bool):
            line = current_line()
            self._run.branches.setdefault(line, set()).add(result)
            return not result if self._flipped is not None and line == self._flipped else result
        return result

    def _draw(self, op: Any, args: Any, kwargs: Any) -> torch.Tensor:
        if 0 not in args[0]:
            self._note_generator(torch.default_generator)
        index = len(self._run.draws)
        self._run.draws.append(self._given_draws[index] if index < len(self._given_draws) else op(*args, **kwargs))
        return self._run.draws[-1].clone()

    def _note_generator(self, generator: torch.Generator) -> None:
        self._run.generators.append((generator.get_state().numpy().tobytes(), current_line()))


def run(
    step: Step,
    columns: Sequence[torch.Tensor],
    *,
    draws: Sequence[torch.Tensor] = (),
    noise: float = 0.0,
    flipped: Line | None = None,
) -> Run:
    """The model's tensors are afterwards as they were, but its other attributes are not.

    `draws` are those of an earlier run, to be used again. `noise` is a relative error to put on each parameter first.
    Branches at the line `flipped` go the other way.
    """
    # The model's own tensors are used, and no stand-ins: whatever way the code reaches them, this is PyTorch's answer.
    tensors = tensors_of(step.model)
    saved = {name: tensor.detach().clone() for name, tensor in tensors.items()}
    buffers = [(module, dict(module._buffers)) for module in step.model.modules()]
    observed = Run()
    try:
        for weight in step.model.parameters() if noise else ():
            if weight.is_floating_point():
                weight.data.copy_(weight.data.double() * (1 + noise * torch.randn(weight.shape, dtype=torch.float64)))
        batch = [column.clone() for column in columns]
        with _Observer(observed, draws, flipped):
            results = step(batch)
        observed.results = [None if result is None else result.to_dense() for result in results]
        after = tensors_of(step.model)
        for name in tensors:
            is_same = has_same_bits(after[name], saved[name])
            observed.results.append(saved[name] if is_same else after[name].detach().clone())
            observed.changed += [] if is_same else [name]
        observed.changed += [name for name in after if name not in tensors]
    finally:
        for module, own in buffers:
            module._buffers.clear()
            module._buffers.update(own)
        for name, tensor in tensors.items():
            if tensor.shape != saved[name].shape:
                tensor.data = saved[name]
            elif not has_same_bits(tensor, saved[name]):
                tensor.data.copy_(saved[name])
    return observed


def insisted_outcome(step: Step, columns: Sequence[torch.Tensor], first: Run, line: Line) -> bool | None:
    """The outcome of a branch that only checks its data, as `assert` does: with the other one, the step raises."""
    outcomes = first.branches.get(line, set())
    if len(outcomes) != 1:
        return None
    attributes = Attributes(step.model, step.variables)
    try:
        run(step, columns, flipped=line)
    except Exception:
        return next(iter(outcomes))
    finally:
        attributes.restore()
    return None


def check_draws_are_fresh(*runs: Run) -> None:
    """Muster draws anew at each random op of each step, which is wrong for code that sets a generator's state."""
    seen = set()
    for state, line in (generator for each in runs for generator in each.generators):
        if state in seen:
            cause = "the model repeats its random draws, by seeding a generator or by activation checkpointing"
            raise TraceError(cause, "keep fixed noise in a buffer, and turn checkpointing off", line)
        seen.add(state)


def python_generators() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))


def line_of_python_draw(function: Callable[[], Any]) -> Line | None:
    """The user's line at which the function first draws from `random` or `numpy.random`."""
    before = python_generators()
    lines: list[Line] = []

    def follow(frame: FrameType, event: str, _: Any) -> Any:
        if not is_users(frame.f_code.co_filename) or python_generators() != before:
            return None
        lines[:] = [Line(frame.f_code.co_filename, frame.f_lineno)]
        return follow

    outer = sys.gettrace()
    sys.settrace(follow)
    try:
        function()
    finally:
        sys.settrace(outer)
    return lines[0] if lines else None
