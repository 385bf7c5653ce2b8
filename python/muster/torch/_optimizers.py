"""Reads a torch.optim optimiser and its schedule as plain data. Their formulas are in the core."""

from __future__ import annotations

import inspect
import math
import warnings
import weakref
from collections.abc import Sequence
from typing import Any

import torch

from muster import _training

# AdamW derives from Adam, so it comes first.
_KNOWN = (torch.optim.SGD, torch.optim.AdamW, torch.optim.Adam, torch.optim.RMSprop, torch.optim.Adagrad)

# The factors that each scheduler has given, by folder of checkpoints. A run that resumes asks for them again.
_past: weakref.WeakKeyDictionary[Any, dict[str, list[float]]] = weakref.WeakKeyDictionary()
_SETTINGS = {kind: inspect.signature(kind).parameters.keys() - {"params"} for kind in _KNOWN}


def _kind(optimizer: Any) -> Any:
    if isinstance(optimizer, torch.optim.Optimizer):
        for known in _KNOWN:
            # A subclass with a step of its own is another optimiser.
            if isinstance(optimizer, known) and inspect.unwrap(type(optimizer).step) is inspect.unwrap(known.step):
                return known
    given = f"the class {optimizer.__name__}" if isinstance(optimizer, type) else type(optimizer).__name__
    raise TypeError(
        f"the optimizer must be an instance of torch.optim's SGD, Adam, AdamW, RMSprop or Adagrad, not {given}"
    )


def _plain(setting: Any) -> Any:
    if isinstance(setting, (tuple, list)):
        return tuple(map(_plain, setting))
    return setting.item() if isinstance(setting, torch.Tensor) else setting


def read(optimizer: torch.optim.Optimizer, model: torch.nn.Module) -> _training.Optimizer:
    kind = _kind(optimizer)
    if optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks:
        raise ValueError(
            "the optimizer has hooks, which Muster would not run; write them as a muster.algorithms.Algorithm"
        )
    names = {id(weight): name for name, weight in model.named_parameters()}
    known_settings = _SETTINGS[kind]
    groups = []
    for group in optimizer.param_groups:
        strangers = [weight for weight in group["params"] if id(weight) not in names]
        if strangers:
            raise ValueError(
                f"the optimizer has a parameter of shape {list(strangers[0].shape)} that is not the model's"
            )
        settings = {name: _plain(value) for name, value in group.items() if name in known_settings}
        groups.append({**settings, "params": [names[id(weight)] for weight in group["params"]]})
    return _training.Optimizer(kind.__name__, groups)


def with_rates(optimizer: _training.Optimizer, rates: Sequence[float]) -> _training.Optimizer:
    return _training.Optimizer(optimizer.kind, [{**group, "lr": rate} for group, rate in zip(optimizer.groups, rates)])


def without_rates(optimizer: _training.Optimizer) -> list[dict[str, Any]]:
    return [{name: value for name, value in group.items() if name != "lr"} for group in optimizer.groups]


class Schedule:
    """Gives the factor on the rates in each round, from a PyTorch scheduler that takes one step a round."""

    def __init__(self, scheduler: Any, optimizer: torch.optim.Optimizer, checkpoint: Any) -> None:
        if scheduler.optimizer is not optimizer:
            raise ValueError("the schedule belongs to another optimizer")
        if isinstance(scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau):
            raise TypeError("ReduceLROnPlateau needs a metric, so call its step() in a loop over Trainer.step()")
        self._scheduler, self._groups = scheduler, optimizer.param_groups
        self._settings = self._other_settings()
        # Not the present rates, which are zero at the start of a warm-up.
        self.base_rates = [float(group["initial_lr"]) for group in self._groups]
        self._factors = [self._factor()]
        if checkpoint:
            self._factors = _past.setdefault(scheduler, {}).setdefault(str(checkpoint), self._factors)

    def __call__(self, round_number: int) -> float:
        while len(self._factors) < round_number:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Detected call of")  # The optimiser's own step is never called.
                self._scheduler.step()
            if self._other_settings() != self._settings:
                raise ValueError(
                    "the schedule changes the momentum, and only rates can change; pass cycle_momentum=False"
                )
            self._factors.append(self._factor())
        return self._factors[round_number - 1]

    def _other_settings(self) -> list[Any]:
        return [_plain((group.get("momentum"), group.get("betas"))) for group in self._groups]

    def _factor(self) -> float:
        factors = [float(group["lr"]) / base for group, base in zip(self._groups, self.base_rates) if base > 0] or [1.0]
        if not all(math.isclose(factor, factors[0]) for factor in factors):
            raise ValueError(
                "the schedule scales the groups unequally, so call its step() in a loop over Trainer.step()"
            )
        return factors[0]
