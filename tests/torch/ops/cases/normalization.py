import math
from functools import partial

import torch
from harness import case, odd, rand, randn, rows
from torch.nn import functional as F

aten = torch.ops.aten


def with_statistics(
    normalize: object, training: bool, x: torch.Tensor, *tensors: torch.Tensor
) -> tuple[torch.Tensor, ...]:
    mean, variance = (running.detach().clone() for running in tensors[:2])
    weight, bias = tensors[2:] or (None, None)
    return normalize(x, mean, variance, weight, bias, training, 0.3, 1e-3), mean, variance


for sizes in (), (5,), (13, 11), (2, 3, 2):
    for training in True, False:
        tensors = randn(3), rand(3) + 0.5, randn(3), randn(3)
        case(partial(with_statistics, F.batch_norm, training), rows(randn(4, 3, *sizes)), *tensors, slack=3)
    case(lambda x, w, b: F.group_norm(x, 2, w, b), rows(randn(3, 6, *sizes)), randn(6), randn(6), slack=3)
for training in True, False:
    case(partial(with_statistics, F.batch_norm, training), randn(4, 3, 5), randn(3), rand(3) + 0.5)
    case(
        partial(with_statistics, F.instance_norm, training),
        rows(randn(4, 3, 5)),
        randn(3),
        rand(3) + 0.5,
        randn(3),
        randn(3),
    )
case(lambda x: F.batch_norm(odd(x), None, None, training=True), randn(4, 3, 5, dtype=torch.float64))
case(partial(with_statistics, F.batch_norm, True), randn(4, 3, 5, dtype=torch.bfloat16), randn(3), rand(3))
case(lambda x, w, b: F.instance_norm(x, weight=w, bias=b), rows(randn(2, 3, 4, 5)), randn(3), randn(3))
case(lambda x: F.group_norm(x, 1), randn(20, 3, 2))

case(lambda x, w, b: F.layer_norm(x, [19], w, b), rows(randn(3, 7, 19)), randn(19), randn(19))
case(lambda x, w: F.layer_norm(odd(x), [2, 5], w, eps=0.1), rows(randn(3, 2, 5)), randn(2, 5))
case(lambda x: F.layer_norm(x, [5]), randn(5, dtype=torch.float64))
case(lambda x, w, b: F.layer_norm(x, [5], w, b), randn(0, 5), randn(5), randn(5))
case(lambda x: F.layer_norm(x, [8]), randn(3, 8, dtype=torch.float16))
case(lambda x: aten.native_layer_norm(x, [5], None, None, 1e-5), randn(3, 2, 5))
case(lambda x, w: F.rms_norm(x, [5], w), rows(randn(3, 2, 5)), randn(5))
case(lambda x: F.rms_norm(x, [2, 5], eps=0.1), randn(3, 2, 5))
for sizes in (4,), (4, 3):
    case(partial(F.local_response_norm, size=3, alpha=0.5), rows(randn(2, 5, *sizes)))
for dim, shape in (0, (3, 1, 1)), (2, (1, 1, 5)), (-1, ()):
    case(lambda v, g, dim=dim: torch._weight_norm(v, g, dim), randn(3, 4, 5), randn(*shape))


def penalty(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    y = F.layer_norm(F.batch_norm(x, None, None, w, training=True), [5])
    (slope,) = torch.autograd.grad(y.sin().sum(), x, create_graph=True)
    return slope.square().mean()


case(penalty, randn(4, 3, 5, dtype=torch.float64), randn(3, dtype=torch.float64))

for function in torch.softmax, torch.log_softmax, F.softmin:
    for dim in 0, 1, -1:
        case(partial(function, dim=dim), rows(randn(3, 4, 5) * 5))
    case(partial(function, dim=0), randn())
    case(partial(function, dim=1), randn(3, 0))
    case(partial(function, dim=1, dtype=torch.float32), randn(3, 4, dtype=torch.float16))
    case(
        partial(function, dim=1),
        torch.tensor([[0, -math.inf, 1], [-math.inf] * 3, [math.nan, 0, 1], [1e30, 0, math.inf]]),
    )
