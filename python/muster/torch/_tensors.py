"""PyTorch's tensors as the types and the arguments of computations."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from muster import _core
from muster._runtime import Runtime
from muster.torch import _lowering
from muster.torch._trace import Ref

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def type_of(tensor: torch.Tensor | Ref) -> _core.Type:
    shape = [size if isinstance(size, int) else None for size in tensor.shape]
    return _core.Type.tensor(_lowering.dtype_name(tensor.dtype), shape)


def type_of_named(tensors: Mapping[str, torch.Tensor]) -> _core.Type:
    return _core.Type.tuple(map(type_of, tensors.values()), list(tensors))


def invoke(computation: _core.Computation, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Runs a function from a flat tuple to a flat tuple, in this process."""
    with Runtime() as runtime:
        return [torch.from_dlpack(result) for result in runtime._invoke_dlpack(computation, tuple(tensors))]


def bits_of(tensor: torch.Tensor) -> Any:
    """A NumPy view of the elements, as integers, for copying and comparing.

    PyTorch would do those on its own threads, which then spin for milliseconds on the cores that the next round needs.
    """
    tensor = tensor.detach().resolve_conj()
    real = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    return real.view(_INTEGERS[real.element_size()]).numpy()


def has_same_bits(a: torch.Tensor, b: torch.Tensor) -> bool:
    return bool(np.array_equal(bits_of(a), bits_of(b)))
