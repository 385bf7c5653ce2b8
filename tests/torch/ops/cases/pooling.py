import math
from functools import partial

import torch
from harness import case, odd, rand, randint, randn, rows
from torch.nn import functional as F

WINDOWS = [
    {"kernel_size": 2},
    {"kernel_size": 3, "stride": 2, "padding": 1},
    {"kernel_size": 3, "stride": 2, "padding": 1, "ceil_mode": True},
    {"kernel_size": 2, "stride": 3, "ceil_mode": True},
]
for sizes in (8,), (6, 8), (4, 4, 6):

    def named(name: str, axes: int = len(sizes), **settings: object) -> partial[torch.Tensor]:
        return partial(getattr(F, f"{name}{axes}d"), **settings)

    for window in WINDOWS:
        # Few different values make ties. Fifteen channels take vectors of each width.
        case(named("max_pool", return_indices=True, **window), rows(randint(0, 3, 2, 15, *sizes).float()))
        case(named("avg_pool", **window), rows(randn(2, 3, *sizes)))
    case(named("avg_pool", count_include_pad=False, **WINDOWS[2]), randn(3, *sizes))
    case(named("max_pool", kernel_size=2, stride=1, padding=1, dilation=2), randn(3, *sizes))
    case(named("max_pool", kernel_size=2), rows(randn(2, 3, *sizes)), gradient=False)
    case(named("lp_pool", norm_type=2, kernel_size=2), rows(randn(2, 3, *sizes)))
    for size in 1, 3, 9:
        case(named("adaptive_avg_pool", output_size=size), rows(randn(2, 3, *sizes)))
        case(named("adaptive_max_pool", output_size=size, return_indices=True), rows(randn(2, 3, *sizes)))
    pool, unpool = named("max_pool", kernel_size=2, return_indices=True), named("max_unpool", kernel_size=2)
    case(lambda x, pool=pool, unpool=unpool: unpool(*pool(x)), rows(randn(2, 3, *sizes)))

case(lambda x: F.max_pool2d(odd(x), (3, 2), (1, 2), (1, 0)), randn(2, 3, 5, 6, dtype=torch.float64))
case(lambda x: F.max_pool2d(x.relu(), 2), rows(randn(2, 15, 4, 4)))
case(lambda x: F.max_pool2d(x.relu(), 2).sqrt(), randn(2, 15, 4, 4) - 1)
case(
    partial(F.max_pool2d, kernel_size=2, return_indices=True),
    torch.tensor([1, math.nan, 2, 3, math.nan]).repeat(9, 4, 1),
)
case(partial(F.max_pool2d, kernel_size=2, return_indices=True), torch.full((9, 2, 2), -math.inf))
case(partial(F.max_pool2d, kernel_size=2), randint(-9, 9, 2, 3, 4, 4))
case(partial(F.max_pool2d, kernel_size=2), randn(0, 3, 4, 4))
case(partial(F.max_pool2d, kernel_size=2), randn(2, 3, 4, 4, dtype=torch.bfloat16))
case(partial(F.avg_pool2d, kernel_size=3, padding=1, divisor_override=5), randn(2, 3, 5, 6))
case(partial(F.adaptive_avg_pool2d, output_size=(None, 4)), randn(3, 5, 6))
case(lambda x: F.max_pool2d(x.t().unsqueeze(1), (1, 3), 2), rows(randn(8, 3)))
case(lambda x: F.adaptive_avg_pool1d(x.t(), 3), rows(randn(8, 3)))

for fractional, sizes in (F.fractional_max_pool2d, (9, 8)), (F.fractional_max_pool3d, (7, 9, 8)):

    def pooled(x: torch.Tensor, samples: torch.Tensor, pool: object = fractional) -> object:
        return pool(x, 2, output_size=4, return_indices=True, _random_samples=samples.detach())

    case(pooled, rows(randn(2, 3, *sizes)), rows(rand(2, 3, len(sizes))))
    case(
        partial(fractional, kernel_size=3, output_ratio=[0.6] * len(sizes), _random_samples=rand(1, 3, len(sizes))),
        randn(3, *sizes),
    )
