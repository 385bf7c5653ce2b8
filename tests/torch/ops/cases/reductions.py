"""Sums, extremes, moments, norms and scans."""

import math

import torch
from harness import case, fails, mask, odd, rand, randint, randn, rows

aten = torch.ops.aten

TIES = torch.tensor([[1.0, 3, 3, 1], [2, math.nan, 5, math.nan], [-math.inf] * 4, [-math.inf, -3.4028234e38, 0, 0]])
OVER_AXES = torch.sum, torch.mean, torch.amax, torch.amin, torch.var, torch.std, torch.logsumexp, torch.nansum
OVER_ALL = torch.sum, torch.mean, torch.prod, torch.max, torch.min, torch.var, torch.std, torch.argmax, torch.argmin
OVER_ONE = torch.prod, torch.max, torch.min, torch.argmax, torch.argmin, torch.any, torch.all, torch.count_nonzero
SCANS = torch.cumsum, torch.cumprod, torch.logcumsumexp, torch.cummax, torch.cummin

case(lambda x: [f(x, (0, -1)) for f in OVER_AXES], randn(2, 3, 4))
case(lambda x: [f(odd(x), (0, 1), keepdim=True) for f in OVER_AXES], rows(randn(3, 2, 4)))
case(lambda x: [f(odd(x), 1) for f in OVER_AXES], randn(2, 3, 4, dtype=torch.float64))
case(lambda x: [f(x, 0) for f in OVER_AXES + OVER_ONE], randn(), gradient=False)
case(lambda x: [f(x, 1) for f in OVER_AXES], randn(2, 300, dtype=torch.bfloat16), gradient=False)
case(lambda x: [f(x, 1) for f in OVER_AXES + OVER_ONE], TIES[[0, 1, 2]], gradient=False)
case(lambda x: [f(x, 1) for f in OVER_AXES + OVER_ONE], randn(0, 3))
case(
    lambda x: [f(x, 0) for f in (torch.sum, torch.mean, torch.prod, torch.var, torch.logsumexp, torch.all)], randn(0, 3)
)
case(lambda x: [f(x) for f in OVER_ALL], rows(randn(3, 2)))
case(lambda x: [f(x) for f in OVER_ALL], TIES[0])
case(lambda x: [f(odd(x), -2) for f in OVER_ONE], rows(randn(3, 2, 4)))
case(
    lambda x: (x.max(0, keepdim=True), x.argmin(1, keepdim=True), x.argmax(keepdim=True), x.argmax(1)),
    TIES,
    gradient=False,
)
case(lambda x: (x.amax(1), x.min(1), x.detach().aminmax(dim=0), x.prod(0)), randint(0, 3, 3, 5).float())
for dtype in torch.bool, torch.uint8, torch.int32:
    case(
        lambda x: [f(x, 1) for f in (torch.sum, torch.amax, *OVER_ONE[:3], *OVER_ONE[5:])],
        randint(0, 200, 2, 3, dtype=dtype),
    )
case(
    lambda x: (x.sum(dtype=torch.uint8), x.sum(0, dtype=torch.float64), x.mean(dtype=torch.float32)),
    randint(0, 200, 3, 3),
)
case(lambda x: (x.any(), x.all(), x.any((0, 2)), x.all((), keepdim=True), x.sum(()), x.amax(())), mask(2, 3, 2))
case(lambda x: (aten._is_all_true(x), aten._is_any_true(x)), mask(4))
case(
    lambda x: (x.sum(0), x.mean(), x.prod(1), x.var(0), x.cumsum(0), x.norm(dim=1)), randn(3, 2, dtype=torch.complex64)
)
case(lambda x: (x[x > 0].max(), x[x > 0].mean(), x[x > 9].sum(), x[x > 0].var()), rows(randn(4, 3)))
fails("no elements", lambda x: x[x > 9].max(), randn(4))

case(
    lambda x: (torch.var_mean(x, 0, correction=0), torch.std_mean(x, (0, 1), keepdim=True), x.var(0, False)),
    rows(randn(3, 4)),
)
case(lambda x: (x.var(0, correction=1.5), x.var(0, correction=3), x.var(1, correction=9)), randn(3, 2), gradient=False)
case(lambda x: x.var(), rand(100) + 1000, gradient=False, slack=10)
for order in 0, 1, 2, 3, 0.5, -1, math.inf, -math.inf:
    case(lambda x, p=order: torch.linalg.vector_norm(x, p, 1), randn(2, 3))
case(lambda x: (x.norm(), x.norm(1, 0, True), torch.nn.functional.normalize(x), x.renorm(2, 0, 1)), rows(randn(3, 4)))
case(lambda x: (x.norm(dim=1), x.norm(1)), torch.zeros(2, 3))
case(lambda x, y: (x.trace(), torch.dist(x, y), x.nanmean(0), torch.cosine_similarity(x, y)), randn(3, 3), randn(3))

case(lambda x: [f(odd(x), 0) for f in SCANS], rows(randn(5, 2)), gradient=False)
case(lambda x: [f(odd(x), 0) for f in SCANS if f is not torch.cumprod], rows(randn(5, 2)))
case(lambda x: [f(x, -1) for f in SCANS], randn(2, 9, dtype=torch.float64))
case(lambda x: [f(x, 0) for f in SCANS], randn())
case(lambda x: [f(x, 0) for f in SCANS], randn(0, 2))
case(lambda x: [f(x, 1) for f in SCANS], TIES, gradient=False)
case(lambda x: x.cumprod(1), torch.tensor([[2.0, 0, 3, 0], [1, 2, 0, 4]]))
case(lambda x: (x.cumsum(0), x.cumprod(0), x.cummax(0), x.cumsum(0, dtype=torch.float32)), mask(7))
case(lambda x: x.cumsum(0), torch.full([5000], 0.1), gradient=False, slack=0.01)

case(
    lambda x: (x.T.cov(), torch.cov(x[:, 0], correction=0), x.T.corrcoef().triu(1), torch.corrcoef(x).tril(-1)),
    rows(randn(5, 3)),
)
case(lambda x: x.renorm(2, 0, 1), randn(3, 4, dtype=torch.bfloat16), gradient=False)
