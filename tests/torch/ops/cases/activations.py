"""Activation functions, at their corners and far out."""

import math

import torch
from harness import case, odd, rand, randint, randn, rows
from torch import nn
from torch.nn import functional as F

aten = torch.ops.aten

POINTS = torch.tensor([-100, -30, -3, -1, -0.5, -1e-4, 0, 1e-4, 0.5, 1, 3, 6, 30, 100])
LAYERS = [
    *(nn.ReLU(), nn.ReLU6(), nn.Threshold(0.5, 2), nn.LeakyReLU(0.1), nn.Hardtanh(-0.5, 1), nn.Sigmoid(), nn.Tanh()),
    *(nn.Hardsigmoid(), nn.Hardswish(), nn.ELU(0.7), nn.SELU(), nn.CELU(2), nn.GELU(), nn.GELU("tanh"), nn.SiLU()),
    *(nn.Softplus(), nn.Softplus(2, 5), nn.Mish(), nn.LogSigmoid(), nn.Softsign(), nn.Tanhshrink(), nn.Hardshrink()),
    *(nn.Softshrink(), nn.RReLU().eval()),
]


def all_layers(x):
    return [layer(x) for layer in LAYERS]


def each_on_its_own_row(x):
    return [layer(row) for layer, row in zip(LAYERS, x, strict=True)]


case(each_on_its_own_row, POINTS.repeat(len(LAYERS), 1))
case(each_on_its_own_row, randn(len(LAYERS), dtype=torch.float64) * 3, slack=1e4)  # PyTorch keeps 1/6 as a float32.
case(each_on_its_own_row, randn(len(LAYERS), 3, dtype=torch.bfloat16))
case(all_layers, randn(0, 2))
case(all_layers, torch.tensor([math.nan]), gradient=False)
case(lambda x: F.gelu(F.leaky_relu(odd(x).sigmoid() - 0.5)).relu().tanh(), rows(randn(3, 2, 4)))
case(lambda x: [f(x * 1, inplace=True) for f in (F.relu, F.leaky_relu, F.elu, F.selu, F.hardtanh, F.silu)], POINTS)
case(lambda x: (x.relu(), F.hardtanh(x, -1, 2), F.threshold(x, 1, 5), x.sigmoid()), randint(-4, 4, 8))
case(lambda x: x.relu().sqrt(), torch.tensor([-1.0, 0, 4]))
case(F.prelu, rows(randn(2, 3, 4)), rand(3))
case(lambda x: F.glu(x, 1), rows(randn(3, 4, 2)))
case(lambda x, y: aten.native_dropout_backward(x, y > 0, 1.25), randn(5), randn(5), gradient=False)


def penalty(x):
    """A gradient's own gradient, as in WGAN-GP."""
    y = F.silu(F.gelu(F.softplus(F.elu(x.tanh() + F.leaky_relu(x) * x.sigmoid() + x.relu()))))
    return torch.autograd.grad(y.sum(), x, create_graph=True)[0].square()


case(penalty, randn(6))
