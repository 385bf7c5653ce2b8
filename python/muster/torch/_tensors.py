"""PyTorch's tensors as the types and the arguments of computations."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch

from muster import _core
from muster._runtime import Runtime
from muster.torch import _lowering
from muster.torch._trace import Ref


def type_of(tensor: torch.Tensor | Ref) -> _core.Type:
    shape = [size if isinstance(size, int) else None for size in tensor.shape]
    return _core.Type.tensor(_lowering.dtype_name(tensor.dtype), shape)


def type_of_named(tensors: Mapping[str, torch.Tensor]) -> _core.Type:
    return _core.Type.tuple(map(type_of, tensors.values()), list(tensors))


def invoke(computation: _core.Computation, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Runs a function from a flat tuple to a flat tuple, in this process."""
    with Runtime() as runtime:
        return [torch.from_dlpack(result) for result in runtime._invoke_dlpack(computation, tuple(tensors))]


def has_same_values(a: torch.Tensor, b: torch.Tensor) -> bool:
    """A NaN equals a NaN."""
    a, b = a.detach(), b.detach()
    return bool(torch.equal(a, b) or (a.shape == b.shape and ((a == b) | (a.isnan() & b.isnan())).all()))
