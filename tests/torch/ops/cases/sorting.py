"""Ranking, searching and counting, with ties and NaN."""

import math

import torch
from harness import case, fails, mask, odd, rand, randint, randn, rows

TIES = torch.tensor([[1.0, 3, 3, 1, -0.0, 0], [2, math.nan, math.inf, math.nan, -math.inf, 2], [math.nan] * 6])


def ranked(x, dim):
    return x.sort(dim), x.sort(dim, descending=True), x.topk(1, dim), x.topk(1, dim, largest=False), x.kthvalue(1, dim)


def medians(x, dim):
    return x.median(), x.nanmedian(), x.median(dim), x.nanmedian(dim, keepdim=True)


case(lambda x: (ranked(odd(x), 0), medians(x, 0)), rows(randn(4, 3)))
case(lambda x: (ranked(x, -2), medians(x, 1), x.topk(3), x.kthvalue(2, 1, True)), randn(2, 3, 4, dtype=torch.float64))
case(lambda x: (ranked(x, 0), medians(x, 0), x.mode(0)), randn())
case(lambda x: (ranked(x, 1), x.sort(0), x.median()), randn(0, 3), gradient=False)
case(lambda x: (x.sort(stable=True), x.sort(stable=True, descending=True), medians(x, 1)), TIES, gradient=False)
case(lambda x: (x.topk(3).values, x.topk(5, largest=False).values, x.kthvalue(5).values), TIES, gradient=False)
case(
    lambda x: (x.argsort(stable=True), x.argsort(stable=True, descending=True), x.msort(), medians(x, 1)),
    randint(-3, 3, 2, 40, dtype=torch.int8),
)
case(lambda x: x.sort(), mask(9))
case(lambda x: x.sort(), randn(9, dtype=torch.bfloat16))
case(lambda x: (x.mode(1), x.mode(0, keepdim=True)), randint(0, 3, 4, 7).float())
case(lambda x: x.topk(x.shape[0] // 2), rows(randn(7)))
case(lambda x: (x.quantile(0.3, 0), x.quantile(torch.tensor([0.1, 0.5]))), randn(5, 2))
case(lambda x: (x[x > 0].sort(), x[x > 0].median(), x[x > 9].sort()), rows(randn(9)))

EDGES = torch.tensor([0.0, 1, 1, 2.5])
VALUES = torch.tensor([[-1, 0, 1], [2, 3, math.nan]])
case(lambda e, x: (torch.bucketize(x, e), torch.bucketize(x, e, right=True, out_int32=True)), EDGES, rows(VALUES))
case(
    lambda e, x: (torch.searchsorted(e, x, side="right"), torch.searchsorted(e, 1), torch.bucketize(2.7, e)),
    EDGES,
    VALUES,
)
case(lambda e, x: torch.searchsorted(e, x, sorter=e.argsort()), rows(randint(-2, 4, 2, 5)), rows(VALUES))
case(torch.searchsorted, EDGES[:0], VALUES)
case(torch.isin, rows(randint(0, 9, 4, 2)), randint(0, 9, 3))
case(torch.isin, randint(0, 50, 5), randint(0, 50, 40))

ALL = {"return_inverse": True, "return_counts": True}
case(lambda x: (x.unique(), x.unique(**ALL), x.unique(dim=0, **ALL)), rows(randint(0, 2, 9, 2)))
case(lambda x: (x.unique_consecutive(**ALL), x.unique_consecutive(dim=1, **ALL), x.unique(dim=1)), randint(0, 2, 2, 9))
case(lambda x: (x.unique(), x[x > 9].unique(**ALL)), TIES[0], gradient=False)
case(lambda x: (x.unique_consecutive(**ALL), x[:1].unique(dim=1, **ALL), x[1].unique()), TIES, gradient=False)
case(lambda x: x.unique(**ALL), mask(300))
case(
    lambda x, w: (x.bincount(), x.bincount(w), x.bincount(minlength=9)),
    rows(randint(0, 5, 7)),
    rows(rand(7)),
    gradient=False,
)
case(lambda x: x[x > 9].bincount(minlength=2), randint(0, 5, 3))
fails("out of range", torch.bincount, torch.tensor([1, -1]))
case(lambda x: (x.histc(4), x.histc(3, -1, 1), (x * 0).histc(3)), rows(randn(9, 2)), gradient=False)
