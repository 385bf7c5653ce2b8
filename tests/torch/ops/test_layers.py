"""What the cases of single ops do not show: the draws of whole layers, and the ops that a network becomes."""

from collections.abc import Callable
from typing import Any

import pytest
import torch
from harness import Case, randint, randn, rows, run
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import rnn
from torch.utils._python_dispatch import TorchDispatchMode

from muster import _core
from muster.torch import _draws, _layout, _lowering
from muster.torch._errors import TraceError
from muster.torch._lowering.array import type_of
from muster.torch._trace import Trace

pytestmark = pytest.mark.quick


class NotingDraws(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.draws: list[torch.Tensor] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        rewrite = _draws.rewrite_of(op)
        if rewrite is not None:
            with self:
                return rewrite(*args, **(kwargs or {}))
        result = op(*args, **(kwargs or {}))
        if op in _draws.BASIC_DRAWS:
            self.draws.append(result.clone())
        return result


def case_of(module: nn.Module, call: Callable[..., Any], *inputs: Any) -> Case:
    """`call(module, *inputs)`, as a function of the module's weights and then of the inputs."""
    weights = {name: weight.detach() for name, weight in module.named_parameters()}

    def function(*tensors: torch.Tensor) -> Any:
        given = {
            **dict(zip(weights, tensors, strict=False)),
            **{name: buffer.clone() for name, buffer in module.named_buffers()},
        }
        return call(
            lambda *args, **kwargs: torch.func.functional_call(module, given, args, kwargs), *tensors[len(weights) :]
        )

    return Case("layer", function, [*weights.values(), *inputs])


def plainly(layer: Any, x: torch.Tensor) -> Any:
    return layer(x)


def packed(layer: Any, x: torch.Tensor) -> Any:
    return layer(rnn.pack_padded_sequence(x, torch.tensor([2, 4, 1, 3, 4]), enforce_sorted=False))[1]


@pytest.mark.parametrize(
    ("make", "call"),
    [
        (lambda: nn.LSTM(6, 3, 3, dropout=0.4, batch_first=True, bidirectional=True), plainly),
        (lambda: nn.GRU(6, 3, 2, dropout=0.4), packed),
        (lambda: nn.MultiheadAttention(6, 2, dropout=0.4), lambda layer, x: layer(x, x, x, need_weights=False)),
        (lambda: nn.TransformerEncoderLayer(6, 2, 8, dropout=0.4, batch_first=True), plainly),
        (lambda: nn.FractionalMaxPool2d(2, output_size=3), plainly),
    ],
)
def test_a_layer_draws_as_it_does_in_pytorch(make: Callable[[], nn.Module], call: Callable[..., Any]) -> None:
    torch.manual_seed(0)
    case = case_of(make(), call, torch.randn(4, 5, 6))
    with NotingDraws() as noted:
        expected = case.in_pytorch()
    assert noted.draws
    draws = iter(noted.draws)
    actual = run(case.trace(), case.tensors(), lambda _: _core.constant(next(draws)))
    assert next(draws, None) is None
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)


def test_the_trace_of_a_recurrent_layer_does_not_grow_with_its_length() -> None:
    short, long = (case_of(nn.LSTM(3, 4), plainly, randn(length, 2, 3)).trace() for length in (2, 200))
    assert [call.op for call in short.calls] == [call.op for call in long.calls]


def test_a_second_derivative_of_a_recurrent_layer_is_refused() -> None:
    def penalty(layer: Any, x: torch.Tensor) -> Any:
        return torch.autograd.grad(layer(x)[0].sum(), x, create_graph=True)

    with pytest.raises(TraceError, match="second derivative of a recurrent layer"):
        case_of(nn.GRU(3, 4), penalty, randn(5, 2, 3)).trace()


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(1, 8, 3), nn.GroupNorm(2, 8), nn.ReLU(inplace=True), nn.MaxPool2d(2))
        self.body = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.InstanceNorm2d(8), nn.SiLU())
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 8, 1), nn.Sigmoid())
        self.up = nn.Sequential(nn.Upsample(scale_factor=2), nn.ReflectionPad2d(1), nn.ConvTranspose2d(16, 8, 2))
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.stem(x)
        y = self.body(x)
        return self.head(self.up(torch.cat([x + y * self.gate(y), x], 1)))


def count_transposes(trace: Trace) -> int:
    parameter = _core.Type.tuple([type_of(ref.dtype, ref.shape) for ref in trace.inputs])
    graph = _core.build(parameter, lambda inputs: _core.make_tuple(_lowering.lower(trace, list(inputs))))
    return graph.serialized.count(b"\x12\x09Transpose")  # The field `op` of a NodeDef.


def test_a_network_runs_with_channels_last_and_weights_in_stored_order() -> None:
    images, labels = rows(randn(3, 1, 10, 10)), rows(randint(0, 5, 3))
    case = case_of(Network(), lambda network, x, y: F.cross_entropy(network(x), y), images, labels)
    trace = case.trace()
    orders = _layout.stored_orders(trace)
    stored = _layout.permuted(trace, orders, [None, *orders])
    # Only the linear layer's gradient is left, which the engine folds into its product.
    assert count_transposes(stored) == 1
    assert count_transposes(trace) > 1

    def in_stored_order(tensors: list[Any]) -> list[torch.Tensor]:
        return [x if order is None else x.permute(order) for x, order in zip(tensors, orders, strict=False)]

    loss, *gradients = case.in_pytorch()
    torch.testing.assert_close(run(stored, in_stored_order(case.tensors())), [loss, *in_stored_order(gradients)])
