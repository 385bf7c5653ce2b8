"""The two ways to compute a step inside a graph: as its traces, or as a call back into PyTorch."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from typing import Any, Callable, Protocol

import torch

from muster import _core
from muster.torch import _layout, _lowering, _tensors, _tracing, _variants
from muster.torch._attributes import Attributes
from muster.torch._data import Batches, seeded
from muster.torch._step import Step, tensors_of
from muster.torch._trace import Trace

# Makes one expression of a step's results, whether each is there, and the model's tensors after it. A missing gradient
# is given as zeros.
Finish = Callable[[Sequence[_core.Expr], Sequence[_core.Expr], Mapping[str, _core.Expr]], _core.Expr]
Orders = Mapping[str, _layout.Order]


class Program(Protocol):
    # The trained weights that may get a gradient, and whether one of them lacks it in some steps.
    weights: list[str]
    may_lack_gradients: bool
    # The buffers that a step may change.
    buffers: list[str]
    # The tensors from outside the model whose values it has copied.
    constants: list[torch.Tensor]

    def takes(self, batches: Batches) -> bool: ...

    def best_orders(self) -> Orders:
        """How the model's tensors are best stored for it."""

    def write(
        self, tensors: Mapping[str, _core.Expr], orders: Orders, batch: Sequence[_core.Expr], finish: Finish
    ) -> _core.Expr:
        """The tensors, and so the gradients, are stored in these orders."""


def _zeros_like(x: _core.Expr) -> _core.Expr:
    return _core.raw_op("ZerosLike", [x], {"T": _core.DType(x.dtype)}, x.type)


class Traced:
    """With `open_ended` it may meet other sizes of batch than these, and fails where no trace is right."""

    def __init__(self, step: Step, batches: Batches, *, open_ended: bool = False) -> None:
        self._step, self._batches, self._open_ended = step, batches, open_ended
        self.variants = _tracing.trace_all(step, batches, skip_failures=open_ended)
        self._names = list(tensors_of(step.model))
        traces = [variant.trace for variant in self.variants]
        first_tensor = len(step.result_names)
        self.constants = [tensor for trace in traces for tensor in trace.constants.values()]

        present = {
            name: [trace.outputs[1 + index] is not None for trace in traces] for index, name in enumerate(step.trained)
        }
        self.weights = [name for name in step.trained if any(present[name])]
        self.may_lack_gradients = not all(all(present[name]) for name in self.weights)
        self.buffers = [
            name
            for index, name in enumerate(self._names)
            if any(trace.outputs[first_tensor + index] is not trace.inputs[index] for trace in traces)
        ]

    def takes(self, batches: Batches) -> bool:
        for shapes in batches.shapes():
            if not (
                self._batches.fits(shapes)
                and any(variant.takes(self._batches.sizes(shapes)) for variant in self.variants)
            ):
                return False
        return True

    def best_orders(self) -> Orders:
        return dict(zip(self._names, _layout.stored_orders(self.variants[0].trace)))

    def write(
        self, tensors: Mapping[str, _core.Expr], orders: Orders, batch: Sequence[_core.Expr], finish: Finish
    ) -> _core.Expr:
        count = len(self._step.result_names)
        input_orders = [orders.get(name) for name in self._names]
        output_orders = [None, *(orders.get(name) for name in self._step.trained)]

        def compute(trace: Trace) -> _core.Expr:
            stored = _layout.permuted(trace, input_orders, output_orders)
            outputs: list[Any] = _lowering.lower(stored, [*(tensors[name] for name in self._names), *batch])
            present = [_core.constant(output is not None) for output in outputs[:count]]
            for index, name in enumerate(self._step.trained, 1):
                if outputs[index] is None:
                    outputs[index] = _zeros_like(tensors[name])
            return finish(outputs[:count], present, dict(zip(self._names, outputs[count:])))

        refusal = "the model was not traced for a batch of this size; save it with an example of this size or more"
        return _variants.choose(
            self.variants, self._batches.axes(), batch, compute, refusal if self._open_ended else None
        )


# All eager steps take turns. They share PyTorch's generator, and often one model.
_EAGER_LOCK = threading.Lock()


class Eager:
    """PyTorch runs the step, on whichever of Muster's threads needs it."""

    def __init__(self, step: Step, batches: Batches) -> None:
        self._step = step
        self.weights, self.may_lack_gradients = list(step.trained), True
        self.constants: list[torch.Tensor] = []
        self.buffers = [name for name, _ in step.model.named_buffers()]

        # One run gives the results' types, and shows a mistake before any round starts.
        attributes = Attributes(step.model, step.variables)
        try:
            with seeded(0):
                first = _tracing.run_in_pytorch(step, *batches.example(batches.shapes()[0]))
        finally:
            attributes.restore()
        _tracing.check_changes(step, first.changed)
        self._scalar_types = [
            _tensors.type_of(result) for result in first.results[: len(step.result_names) - len(step.trained)]
        ]

    def takes(self, batches: Batches) -> bool:
        return True

    def best_orders(self) -> Orders:
        return {}

    def write(
        self, tensors: Mapping[str, _core.Expr], orders: Orders, batch: Sequence[_core.Expr], finish: Finish
    ) -> _core.Expr:
        # Frozen parameters stay out of the call, which would copy them. PyTorch finds them in the model.
        names = [name for name in tensors if name in {*self._step.changing, *self.buffers}]
        types = [
            _core.Type.tuple([*self._scalar_types, *(tensors[name].type for name in self._step.trained)]),
            _core.Type.tuple(["bool"] * len(self._step.result_names)),
            _core.Type.tuple([tensors[name].type for name in self.buffers]),
        ]
        bounds = [_core.constant([], "int32"), _core.constant(0, "int64"), _core.constant(2**62, "int64")]
        seed = _core.raw_op(
            "RandomUniformInt", bounds, {"T": _core.DType("int32"), "Tout": _core.DType("int64")}, "int64"
        )
        argument = _core.make_tuple([seed, _core.make_tuple(tensors[name] for name in names), _core.make_tuple(batch)])
        results, present, buffers = _core.python_call(
            lambda given: self._run(names, *given), argument, _core.Type.tuple(types), dlpack=True
        )
        return finish(list(results), list(present), dict(zip(self.buffers, buffers)))

    def _run(self, names: Sequence[str], seed: Any, tensors: Sequence[Any], batch: Sequence[Any]) -> Any:
        step, count = self._step, len(self._step.result_names)
        given = {name: torch.from_dlpack(tensor) for name, tensor in zip(names, tensors)}
        with _EAGER_LOCK, seeded(int(torch.from_dlpack(seed))):
            outputs = step.on_values(given, [torch.from_dlpack(column) for column in batch])
        results, after = outputs[:count], dict(zip(names, outputs[count:]))
        present = [result is not None for result in results]
        for index, name in enumerate(step.trained, 1):
            gradient = results[index]
            results[index] = torch.zeros_like(given[name]) if gradient is None else gradient.to_dense()
        return results, present, [after[name] for name in self.buffers]
