"""Notices changes to a model between rounds. A Trainer has its own weights and graph, and would ignore or undo them."""

from __future__ import annotations

from collections.abc import Collection, Iterable

import torch

from muster.torch._tensors import has_same_values


def _settings(model: torch.nn.Module) -> dict[str, float]:
    """Such as a dropout's rate. Integers are left out, since models count their own calls with them."""
    return {
        f"{path}.{name}".lstrip("."): value
        for path, module in model.named_modules()
        for name, value in vars(module).items()
        if isinstance(value, float) and value == value
    }


class Watch:
    """`changing` names the tensors that training changes, and `constants` are those from outside the model."""

    def __init__(self, model: torch.nn.Module, changing: Collection[str], constants: Iterable[torch.Tensor]) -> None:
        self._model, self._settings = model, _settings(model)
        self._fixed = [(name, buffer) for name, buffer in model.named_buffers() if name not in changing]
        self._fixed += [(f"a tensor of shape {list(tensor.shape)} that the loss reads", tensor) for tensor in constants]
        self._copies = [tensor.detach().clone() for _, tensor in self._fixed]

    def first_change(self, weights: dict[str, torch.Tensor]) -> str | None:
        """The name of something that is not as it was, or of a parameter that differs from these."""
        settings = _settings(self._model)
        changes = [name for name, value in self._settings.items() if settings.get(name) != value]
        changes += [name for (name, now), copy in zip(self._fixed, self._copies) if not has_same_values(now, copy)]
        changes += [
            name
            for name, now in self._model.named_parameters()
            if name in weights and not has_same_values(now, weights[name])
        ]
        return changes[0] if changes else None
