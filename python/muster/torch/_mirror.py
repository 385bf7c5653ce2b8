"""Keeps the user's model equal to the trainer's."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from muster.torch._step import Step
from muster.torch._tensors import bits_of

# Frozen weights can be most of a large model, so only about so many elements of each are compared.
_SAMPLE = 1021


class Mirror:
    """A trainer has its own weights and graph, so it would ignore or undo what the user changes. This notices that.

    `changing` names the tensors that training changes, and `constants` are those that traces read outside the model.
    """

    def __init__(
        self, step: Step, changing: Collection[str], constants: Sequence[torch.Tensor], *, eager: bool
    ) -> None:
        self._step, self._model, self._eager = step, step.model, eager
        self._changing, self._constants = set(changing), constants
        self._first_settings = self._settings()
        self._first_bits = [(name, bits.copy()) for name, bits in self._fixed()]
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
        settings = self._settings()
        changes = [name for name, value in self._first_settings.items() if settings.get(name) != value]
        fixed = zip(self._first_bits, self._fixed())
        changes += [name for (name, old), (_, new) in fixed if not np.array_equal(old, new)]
        weights = dict(self._model.named_parameters())
        changes += [name for name, bits in self._written.items() if not np.array_equal(bits_of(weights[name]), bits)]
        if changes:
            raise ValueError(
                f"{changes[0]} has changed since the last round, which a Trainer cannot follow; make a new one"
            )

    def _settings(self) -> dict[str, Any]:
        """Such as a dropout's rate. An eager step reads the Python numbers anew, so they may change."""
        found = {f"{name}.requires_grad": weight.requires_grad for name, weight in self._model.named_parameters()}
        if self._eager:
            return found
        for path, module in self._model.named_modules():
            found.update((f"{path}.{name}".lstrip("."), x) for name, x in vars(module).items() if name != "training")
        found.update((variable.name, variable.read()) for variable in self._step.variables)
        return {
            name: value
            for name, value in found.items()
            if isinstance(value, (int, float)) and value == value and name not in self._step.own_state
        }

    def _fixed(self) -> Iterator[tuple[str, Any]]:
        for name, weight in self._model.named_parameters():
            if not (self._eager or name in self._changing):
                yield name, bits_of(weight).flat[:: weight.numel() // _SAMPLE | 1]
        for name, buffer in self._model.named_buffers():
            if name not in self._changing:
                yield name, bits_of(buffer)
        for tensor in self._constants:
            yield f"a tensor of shape {list(tensor.shape)} that the loss reads", bits_of(tensor.cpu())
