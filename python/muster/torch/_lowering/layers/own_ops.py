"""Ops in PyTorch's namespace `muster`, by which a replacement keeps a layer whole in a trace."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from muster.torch._errors import TraceError

_LIBRARY = torch.library.Library("muster", "FRAGMENT")


def define_op(
    schema: str,
    results: Callable[..., Any],
    gradient: Callable[..., Any] | None = None,
    save: Callable[..., None] | None = None,
) -> Any:
    """Gives the op. `results` makes empty tensors like its results, and the other two are its autograd formula."""
    name = _LIBRARY.define(schema)
    op = getattr(torch.ops.muster, name).default
    torch.library.register_fake(op, results, lib=_LIBRARY)
    if gradient is not None:
        torch.library.register_autograd(op, gradient, setup_context=save, lib=_LIBRARY)
    return op


def refuse_second_derivative(layer: str, remedy: str) -> None:
    """For a gradient that cannot be differentiated. Autograd runs with gradients on only under `create_graph`."""
    if torch.is_grad_enabled():
        raise TraceError(f"the model takes a second derivative of {layer}", remedy)
