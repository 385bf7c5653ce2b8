"""Makes the core's general model of a PyTorch module and its loss."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch

from muster import _core
from muster.torch import _layout, _tensors
from muster.torch._data import Batches
from muster.torch._programs import Eager, Finish, Program, Traced
from muster.torch._step import Loss, Step, TestStep, TrainingStep, tensors_of


def _named(names: Sequence[str], tensors: Mapping[str, _core.Expr]) -> _core.Expr:
    return _core.make_tuple([tensors[name] for name in names], list(names))


def check_module(module: torch.nn.Module) -> None:
    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"the model must be a torch.nn.Module, not {type(module).__name__}")
    for name, tensor in tensors_of(module).items():
        if torch.nn.parameter.is_lazy(tensor):
            raise ValueError(
                f"the model's {name} has no shape yet; call the model once, so that its lazy layers get theirs"
            )
        if tensor.device.type != "cpu":
            raise ValueError(f"the model's {name} is on the device {tensor.device}; move the model with model.cpu()")
        if tensor._post_accumulate_grad_hooks:
            raise ValueError(f"the model's {name} has a hook that Muster would not run; use register_hook")


def _check_not_shared(tensors: Mapping[str, torch.Tensor], changing: Collection[str]) -> None:
    """In PyTorch a change to one would show in the other, and in Muster it would not."""
    owners = {tensors[name].data_ptr(): name for name in changing if tensors[name].numel()}
    for name, tensor in tensors.items():
        owner = owners.get(tensor.data_ptr(), name)
        if owner != name and tensor.numel():
            raise ValueError(f"{name} shares its memory with {owner}; use one Parameter in both places, or clone it")


class Model:
    """A module, with its tensors sorted into weights, buffers and frozen ones, and the computations on them.

    The core stores parameters with their axes in the order that its kernels read, unless `keep_axes` is set.
    """

    def __init__(
        self,
        module: torch.nn.Module,
        loss: Loss,
        trained: Collection[str] | None,
        batches: Batches,
        *,
        eager: bool = False,
        open_ended: bool = False,
        keep_axes: bool = False,
    ) -> None:
        self.module, self._loss, self._batches = module, loss, batches
        self._eager, self._open_ended = eager, open_ended
        self.step = TrainingStep(module, batches.layout, loss, trained)
        self.training = self._program(self.step, batches)
        if not self.training.weights:
            raise ValueError("the loss has no gradient for any parameter that is trained; it may be detached from them")

        self._own = tensors_of(module)
        self.changing = [*self.training.weights, *self.training.buffers]
        constants = {f"a tensor of shape {list(x.shape)} that the loss reads": x for x in self.training.constants}
        _check_not_shared({**self._own, **constants}, self.changing)
        # A weight that the loss does not use is among these: PyTorch's optimisers would not touch it either.
        frozen = [name for name in self._own if name not in self.changing]
        self._parts = self.training.weights, self.training.buffers, frozen
        parameters = dict(module.named_parameters())
        self._orders = {
            name: order for name, order in self.training.best_orders().items() if name in parameters and not keep_axes
        }

    def native(self, evaluate: _core.Computation | None = None) -> _core.Model:
        weights, buffers, frozen = self._stored()
        step = self._computation(self.training, self._batches, self._finish_training)
        to_state_dict, from_state_dict = self._state_dict_maps()
        name = type(self.module).__name__
        return _core.Model(
            name, weights, buffers, frozen, self._batches.type(), step, evaluate, to_state_dict, from_state_dict
        )

    def evaluation(self, metrics: Mapping[str, Loss], batches: Batches) -> tuple[Program, _core.Computation]:
        def finish(results: Sequence[_core.Expr], *_: object) -> _core.Expr:
            return _core.make_tuple([results[0], _core.make_tuple(results[1:], list(metrics))])

        program = self._program(TestStep(self.module, batches.layout, self._loss, metrics, self.changing), batches)
        return program, self._computation(program, batches, finish)

    def from_core(self, tensors: Mapping[str, object]) -> dict[str, torch.Tensor]:
        """The core's weights and buffers, as PyTorch has them."""
        return {
            name: _layout.from_stored(torch.from_dlpack(tensors[name]), self._orders.get(name))
            for name in self.changing
        }

    def _program(self, step: Step, batches: Batches) -> Program:
        return Eager(step, batches) if self._eager else Traced(step, batches, open_ended=self._open_ended)

    def _stored(self) -> list[dict[str, torch.Tensor]]:
        return [{name: self._to_stored(name, self._own[name].detach()) for name in names} for names in self._parts]

    def _to_stored(self, name: str, tensor: Any) -> Any:
        return _layout.to_stored(tensor, self._orders.get(name))

    def _tensor_types(self) -> list[_core.Type]:
        return [_tensors.type_of_named(part) for part in self._stored()]

    def _by_name(self, argument: _core.Expr) -> dict[str, _core.Expr]:
        return {name: tensor for names, part in zip(self._parts, argument) for name, tensor in zip(names, part)}

    def _computation(self, program: Program, batches: Batches, finish: Finish) -> _core.Computation:
        parameter = _core.Type.tuple([*self._tensor_types(), batches.type()])
        return _core.build(
            parameter, lambda argument: program.write(self._by_name(argument), self._orders, list(argument[3]), finish)
        )

    def _finish_training(
        self, results: Sequence[_core.Expr], present: Sequence[_core.Expr], tensors: Mapping[str, _core.Expr]
    ) -> _core.Expr:
        weights, buffers, _ = self._parts
        parts = [results[0], _named(weights, dict(zip(self.step.trained, results[1:]))), _named(buffers, tensors)]
        if self.training.may_lack_gradients:
            parts.append(_named(weights, dict(zip(self.step.trained, present[1:]))))
        return _core.make_tuple(parts)

    def _state_dict_maps(self) -> tuple[_core.Computation, _core.Computation]:
        """A state_dict has a tied weight under each of its names, and lacks the buffers that are not persistent."""
        names = {id(tensor): name for name, tensor in self._own.items()}
        entries = {
            key: value
            for key, value in self.module.state_dict(keep_vars=True).items()
            if isinstance(value, torch.Tensor)
        }
        keys = {names[id(value)]: key for key, value in reversed(entries.items()) if id(value) in names}

        def to_state_dict(argument: _core.Expr) -> _core.Expr:
            tensors = {
                name: _layout.from_stored(x, self._orders.get(name)) for name, x in self._by_name(argument).items()
            }
            values = [
                tensors[names[id(value)]] if id(value) in names else _core.constant(value) for value in entries.values()
            ]
            return _core.make_tuple(values, list(entries))

        def from_state_dict(given: _core.Expr) -> _core.Expr:
            tensors = {
                name: given[keys[name]] if name in keys else _core.constant(own) for name, own in self._own.items()
            }
            stored = {name: self._to_stored(name, tensor) for name, tensor in tensors.items()}
            return _core.make_tuple(_named(part, stored) for part in self._parts)

        return (
            _core.build(_core.Type.tuple(self._tensor_types()), to_state_dict),
            _core.build(_tensors.type_of_named(entries), from_state_dict),
        )
