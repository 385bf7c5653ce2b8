"""Functions on a batch of any size, and on as many rows as a mask picks."""

import torch
from harness import case, rand, randint, randn, rows

X = randn(5, 3)

for picked in [1, 0, 1, 1, 0], [0, 0, 0, 1, 0], [0, 0, 0, 0, 0]:
    for function in (
        lambda y: (y.cumsum(0), torch.cumsum(y, dim=1), y.logcumsumexp(0), torch.logcumsumexp(y, -1)),
        lambda y: (y.prod(), torch.prod(y, 1, True), y.logsumexp(0), torch.logsumexp(y, [1], keepdim=True)),
        lambda y: (y.var(), torch.var(y, 1, False, True), y.var(False), y.var(dim=1, correction=0)),
        lambda y: (y.sum(0), y.max(1), y.sort(0), y[1:] - y[:-1], torch.cat([y, y]), y[y > 0], y.T.flatten()),
    ):
        case(lambda x, m, f=function: f(x[m]), rows(X), rows(torch.tensor(picked).bool()))

case(lambda x: (x.masked_select(x > 0), torch.masked_select(x[0], x > 0)), rows(X))
case(lambda x, k: (x.take_along_dim(k, 1), torch.take_along_dim(x, k[:1], dim=-1)), rows(X), rows(randint(0, 3, 5, 2)))
case(lambda x: (x * x.T).fill_diagonal_(-1), rows(rand(4, 1)))
