"""Python functions that are replaced while a trace is recorded, because they would leave the graph."""

from __future__ import annotations

import builtins
import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch.nn.modules.batchnorm import _BatchNorm

# Threads take turns to trace, since the process shares these patches, and PyTorch's flags and generator. Its holder
# waits for the engine, so code that the engine calls must not take it.
TRACING_LOCK = threading.RLock()


def _len(value: Any, plain: Callable[[Any], int] = len) -> Any:
    """Python turns what `__len__` gives into an int, which would tie the trace to one batch size."""
    if isinstance(value, torch.Tensor) and torch._is_functional_tensor(value) and value.dim() > 0:
        return value.shape[0]
    return plain(value)


def _extreme(plain: Callable[..., Any], symbolic: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """`max` and `min` compare their arguments in Python, which cannot be done for a count that the data decides."""

    def extreme(*values: Any, **options: Any) -> Any:
        kinds = set(map(type, values))
        if torch.SymInt in kinds and kinds <= {int, torch.SymInt} and not options:
            return functools.reduce(symbolic, values)
        return plain(*values, **options)

    return extreme


def _batch_norm(layer: Any, x: torch.Tensor, plain: Callable[..., Any] = _BatchNorm.forward) -> Any:
    """Without a momentum the statistics are a plain average, whose count PyTorch would read in Python."""
    if layer.momentum is not None or not (layer.training and layer.track_running_stats):
        return plain(layer, x)
    mean, variance = torch.zeros_like(layer.running_mean), torch.zeros_like(layer.running_var)
    result = torch.nn.functional.batch_norm(x, mean, variance, layer.weight, layer.bias, True, 1.0, layer.eps)
    count = layer.num_batches_tracked.add_(1)
    for running, new in (layer.running_mean, mean), (layer.running_var, variance):
        running.add_((new - running) / count)
    return result


def _grouped_product(x: torch.Tensor, weights: torch.Tensor, offs: torch.Tensor) -> torch.Tensor:
    """The rows before each offset, and after the one before it, times that expert's weights.

    Every expert multiplies every row, so that no size depends on the data.
    """
    experts = (torch.arange(x.shape[0])[:, None] >= offs).sum(1)
    is_chosen = experts == torch.arange(weights.shape[0])[:, None]
    return torch.where(is_chosen[..., None], x.to(weights.dtype) @ weights, 0).sum(0)


@contextlib.contextmanager
def patched() -> Iterator[None]:
    patches: list[tuple[Any, str, Any]] = [
        (builtins, "len", _len),
        (builtins, "max", _extreme(max, torch.sym_max)),
        (builtins, "min", _extreme(min, torch.sym_min)),
        (_BatchNorm, "forward", _batch_norm),
        # Libraries of models ask this before they take a shortcut that depends on the data.
        (torch.compiler, "is_compiling", lambda: True),
        # Transformers' mixtures of experts would call an op that is written in Python.
        (sys.modules.get("transformers.integrations.moe"), "_grouped_mm", _grouped_product),
    ]
    with contextlib.ExitStack() as stack:
        for owner, name, replacement in patches:
            if hasattr(owner, name):
                stack.enter_context(mock.patch.object(owner, name, replacement))
        yield
