"""The user's model and loss as functions of tensors: one for a step of training, and one for testing."""

from __future__ import annotations

import contextlib
import numbers
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import torch

from muster.torch._data import Layout
from muster.torch._errors import line_of_definition
from muster.torch._variables import variables_of

Loss = Callable[[Any, Any], Any]


def tensors_of(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """The parameters and the buffers. Tied ones appear once, under their first name."""
    return {**dict(model.named_parameters()), **dict(model.named_buffers())}


class _Holder(torch.nn.Module):  # type: ignore[misc]
    """Lets functional_call, which calls a module, keep its tensors in the model while any code runs."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, run: Callable[[], Any]) -> Any:
        return run()


def _scalar(value: Any, what: str) -> torch.Tensor:
    if isinstance(value, (numbers.Real, torch.SymInt, torch.SymFloat)):
        return torch.scalar_tensor(value, dtype=torch.float64)
    if not isinstance(value, torch.Tensor):
        raise NotAScalar(f"{what} must be a scalar tensor, but is of type {type(value).__name__}")
    if value.numel() != 1:
        raise NotAScalar(f"{what} must be a scalar, but has the shape {list(value.shape)}; take its mean")
    return value.reshape(())


class NotAScalar(ValueError):
    pass


class Step:
    """Computes results from a batch. Calling it uses the model's own tensors, and may change its buffers."""

    def __init__(self, model: torch.nn.Module, layout: Layout, loss: Loss, *metrics: Loss) -> None:
        self.model, self.layout = model, layout
        self.variables = variables_of([loss, *metrics, *model.modules()])
        # The attributes and the variables that the step itself changes, as a count of its calls.
        self.own_state: set[str] = set()
        self.line = line_of_definition(loss)
        self._hooks = {name: list((x._backward_hooks or {}).values()) for name, x in model.named_parameters()}
        self.result_names: list[str] = []
        self.trained: Sequence[str] = ()
        # The tensors that are known to change from one call to the next.
        self.changing: Collection[str] = ()

    def __call__(self, columns: Sequence[torch.Tensor]) -> list[torch.Tensor | None]:
        raise NotImplementedError

    def on(self, tensors: Mapping[str, torch.Tensor], columns: Sequence[torch.Tensor]) -> list[torch.Tensor | None]:
        """The results with these tensors in place of the model's, and after them what each tensor has become."""
        for name in self.trained:
            for hook in self._hooks[name]:
                tensors[name].register_hook(hook)
        held = {f"model.{name}": tensor for name, tensor in tensors.items()}
        results = torch.func.functional_call(_Holder(self.model), held, (lambda: self(columns),))
        return [*results, *held.values()]

    def on_values(self, values: Mapping[str, torch.Tensor], columns: Sequence[torch.Tensor]) -> list[Any]:
        """As `on`, but the model's own tensors take the values, so closures and hooks see them too."""
        own = tensors_of(self.model)
        saved = {name: own[name].data for name in values}
        buffers = [(module, dict(module._buffers)) for module in self.model.modules()]
        try:
            for name, value in values.items():
                own[name].data = value
            results = self(columns)
            after = tensors_of(self.model)
            return [*results, *(after[name].detach() for name in values)]
        finally:
            for module, held in buffers:
                module._buffers.update(held)
            for name, value in saved.items():
                own[name].data = value


@contextlib.contextmanager
def _mode(model: torch.nn.Module, training: bool) -> Iterator[None]:
    before = [(module, module.training) for module in model.modules()]
    fast_attention = torch.backends.mha.get_fastpath_enabled()
    if not training:
        model.train()  # As between two tests in PyTorch. Models then drop what they cached of their weights.
    # A model that is in train() mode keeps the layers that were put in eval() mode, as frozen batch normalisations are.
    if not (training and model.training):
        model.train(training)
    # That shortcut gives zeros at padded positions, and PyTorch takes it only when nothing watches.
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with torch.set_grad_enabled(training):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fast_attention)
        for module, was_training in before:
            module.training = was_training


class TrainingStep(Step):
    """Gives the loss, and then the gradient of each trained weight, or None where it has none."""

    def __init__(self, model: torch.nn.Module, layout: Layout, loss: Loss, trained: Collection[str] | None) -> None:
        super().__init__(model, layout, loss)
        self._loss = loss
        self.changing = self.trained = [
            name
            for name, weight in model.named_parameters()
            if weight.requires_grad and (trained is None or name in trained)
        ]
        self.result_names = ["the loss", *(f"the gradient of {name}" for name in self.trained)]
        if not self.trained:
            raise ValueError("the model has no parameter to train")

    def __call__(self, columns: Sequence[torch.Tensor]) -> list[torch.Tensor | None]:
        with _mode(self.model, training=True):
            weights = dict(self.model.named_parameters(remove_duplicate=False))
            loss = _scalar(self._loss(self.model, self.layout.batch(columns)), "the loss")
            if not loss.requires_grad:
                return [loss, *(None for _ in self.trained)]
            gradients = torch.autograd.grad(loss, [weights[name] for name in self.trained], allow_unused=True)
            return [loss.detach(), *gradients]


class TestStep(Step):
    """Gives the loss, and then each metric."""

    def __init__(
        self, model: torch.nn.Module, layout: Layout, loss: Loss, metrics: Mapping[str, Loss], changing: Collection[str]
    ) -> None:
        super().__init__(model, layout, loss, *metrics.values())
        self.changing = changing
        self.result_names = ["the loss", *(f"the metric {name!r}" for name in metrics)]
        self._functions = [loss, *metrics.values()]

    def __call__(self, columns: Sequence[torch.Tensor]) -> list[torch.Tensor | None]:
        results: list[torch.Tensor | None] = []
        with _mode(self.model, training=False):
            for name, function in zip(self.result_names, self._functions):
                # Each gets its own copy, since it may transform the batch in place.
                batch = self.layout.batch([column.clone() for column in columns])
                results.append(_scalar(function(self.model, batch), name).detach().double())
        return results
