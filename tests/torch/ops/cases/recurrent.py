import torch
from harness import case, randn, rows
from torch import nn
from torch.nn.utils import rnn


def layer_case(module: nn.Module, run: object, *inputs: object, **settings: object) -> None:
    """Declares `run(module, *inputs)`, with the module's weights as further arguments."""
    names = [name for name, _ in module.named_parameters()]

    def function(*tensors: torch.Tensor) -> object:
        weights = dict(zip(names, tensors[len(inputs) :], strict=True))
        return run(lambda *args: torch.func.functional_call(module, weights, args), *tensors[: len(inputs)])

    case(function, *inputs, *(randn(*w.shape, dtype=w.dtype) / 2 for w in module.parameters()), **settings)


def call(layer: object, *inputs: torch.Tensor) -> object:
    return layer(*inputs)


def packed(layer: object, x: torch.Tensor, lengths: torch.Tensor) -> object:
    y, states = layer(rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False))
    return rnn.pad_packed_sequence(y, batch_first=True, padding_value=2.0, total_length=6), states


for kind, options in (
    (nn.LSTM, {}),
    (nn.LSTM, {"proj_size": 2}),
    (nn.GRU, {}),
    (nn.RNN, {}),
    (nn.RNN, {"nonlinearity": "relu"}),
):
    layer_case(kind(3, 19, batch_first=True, **options), call, rows(randn(2, 5, 3)), slack=4)
    layer_case(kind(3, 4, 2, bidirectional=True, **options), call, rows(randn(5, 2, 3)))  # The length varies.
    layer_case(kind(3, 4, bias=False, **options).double(), call, randn(5, 3, dtype=torch.float64))
    layer_case(kind(3, 4, 2, bidirectional=True, **options), packed, randn(4, 6, 3), torch.tensor([2, 5, 1, 5]))

layer_case(nn.GRU(3, 70), call, randn(5, 2, 3), slack=8)  # Wide enough that the gradient packs its weights too.
layer_case(nn.LSTM(3, 4, 2), lambda layer, x, h, c: layer(x, (h, c)), randn(5, 2, 3), randn(2, 2, 4), randn(2, 2, 4))
layer_case(nn.GRU(3, 4, 2, dropout=0.5).eval(), call, randn(1, 2, 3), randn(2, 2, 4))
layer_case(nn.GRU(3, 4), lambda layer, x: layer(x)[1], randn(5, 2, 3))
layer_case(
    nn.GRU(3, 4),
    lambda layer, x, lengths: rnn.pad_packed_sequence(layer(rnn.pack_padded_sequence(x, lengths))[0])[0].sum(0),
    randn(6, 3, 3),
    torch.tensor([4, 4, 1]),
)
for cell in nn.LSTMCell, nn.GRUCell, nn.RNNCell:
    layer_case(cell(3, 4), lambda layer, x: layer(x, layer(x)), rows(randn(2, 3)))
