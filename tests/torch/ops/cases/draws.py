"""Random ops, through properties that hold for PyTorch's numbers and for Muster's."""

import torch
from harness import case, randn, rows

COUNT = 20_000


def is_near(x, value):
    return (x - value).abs() < 0.05  # Over four standard errors, for each moment below.


def uniform(dtype):
    x, y = (torch.rand(COUNT, dtype=dtype).double() for _ in range(2))
    return x.min() >= 0, x.max() < 1, is_near(x.mean(), 0.5), is_near(x.var() * 12, 1), (x != y).any()


def normal(dtype):
    x = torch.randn(COUNT, dtype=dtype).to(torch.complex128)
    return is_near(x.mean(), 0), is_near(x.var(), 1)


for dtype in torch.bfloat16, torch.float16, torch.float32, torch.float64:
    case(lambda dtype=dtype: (uniform(dtype), normal(dtype)))
case(lambda: normal(torch.complex64))
case(
    lambda x: (torch.rand_like(x) < 1, torch.randn(len(x), 0), torch.randperm(len(x)).sort().values), rows(randn(3, 2))
)


def dropped(x):
    y, kept = torch.native_dropout(x, 0.25, True)
    return is_near(kept.float().mean(), 0.75), torch.where(kept, y * 0.75, x + y)


case(dropped, randn(COUNT), gradient=False)
