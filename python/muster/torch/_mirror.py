"""Keeps the user's model equal to the trainer's."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import torch

from muster.torch._tensors import bits_of


def _settings(model: torch.nn.Module) -> dict[str, float]:
    """Such as a dropout's rate. Integers are left out, since models count their own calls with them."""
    return {
        f"{path}.{name}".lstrip("."): value
        for path, module in model.named_modules()
        for name, value in vars(module).items()
        if isinstance(value, float) and value == value
    }


class Mirror:
    """A trainer has its own weights and graph, so it would ignore or undo what the user changes. This notices that.

    `changing` names the tensors that training changes, and `constants` are those that traces read outside the model.
    """

    def __init__(self, model: torch.nn.Module, changing: Collection[str], constants: Iterable[torch.Tensor]) -> None:
        self._model, self._settings = model, _settings(model)
        fixed = [(name, buffer) for name, buffer in model.named_buffers() if name not in changing]
        fixed += [(f"a tensor of shape {list(tensor.shape)} that the loss reads", tensor) for tensor in constants]
        self._fixed = [(name, tensor, bits_of(tensor.cpu()).copy()) for name, tensor in fixed]
        self._written: dict[str, Any] = {}

    def write(self, tensors: Mapping[str, torch.Tensor]) -> None:
        for name, buffer in self._model.named_buffers():
            if name in tensors:
                np.copyto(bits_of(buffer), bits_of(tensors[name]))
        for name, weight in self._model.named_parameters():
            if name in tensors:
                self._written[name] = np.asarray(bits_of(tensors[name]), order="C")
                np.copyto(bits_of(weight), self._written[name])
                torch.autograd.graph.increment_version(weight)

    def check(self) -> None:
        """A buffer that training changes is not checked, since running the model in PyTorch changes it too."""
        settings = _settings(self._model)
        changes = [name for name, value in self._settings.items() if settings.get(name) != value]
        weights = dict(self._model.named_parameters())
        expected = [*self._fixed, *((name, weights[name], bits) for name, bits in self._written.items())]
        changes += [name for name, tensor, bits in expected if not np.array_equal(bits_of(tensor.cpu()), bits)]
        if changes:
            raise ValueError(
                f"{changes[0]} has changed since the last round, which a Trainer cannot follow; make a new one"
            )
