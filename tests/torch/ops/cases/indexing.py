"""Reads and writes at indices and under masks."""

import math

import torch
from harness import case, fails, mask, odd, randint, randn, rows
from torch.nn import functional as F

aten = torch.ops.aten

X, I, J = randn(3, 4, 5), torch.tensor([[2], [-1], [0]]), torch.tensor([1, -3, 1, 0])  # noqa: E741
DISTINCT, NONE = torch.tensor([2, 0]), torch.zeros(0, dtype=torch.int64)

for x in rows(X), X > 0:
    case(lambda x, i, j: (x[i], x[:, j], odd(x)[i, j], x[:, i, j], x[i, :, j], x[i, j, j], x[..., None, j, 1]), x, I, J)
case(lambda x, i: (x[i], x[i, i], x[:, i]), X, NONE)
case(lambda x, i: (aten.index(x, [i]), x[[0, 2], 1:], x[i.int()[None]]), X, torch.tensor(-1))
case(lambda x, i: x[torch.arange(x.shape[0]), i], rows(X), rows(randint(0, 4, 3)))
case(lambda x, m: (x[m], x[m[:, 0]], x[m, 2], x[:, m[0]], x[m & ~m], x[m[:, 0], :, J[:1]]), rows(X), rows(mask(3, 4)))
case(lambda x, i: (aten._unsafe_index(x, [i]), aten._unsafe_index_put(x, [i], x[:2] * 2)), X, DISTINCT)
case(lambda x, i: aten._index_put_impl(x, [i], x[:2] * 2, True), X, DISTINCT, gradient=False)
for outside in 3, -4:
    fails("ind(ex|ices)", lambda x, i: x[i], X, torch.tensor([outside]))
    fails("ind(ex|ices)", lambda x, i: x[i, i * 0], X, torch.tensor([outside]))
    fails("ind(ex|ices)", lambda x, i: x.index_put((i,), x[0]), X, torch.tensor([outside]))
    fails("ind(ex|ices)", lambda x, i: x.take(i), X[:, 0, 0], torch.tensor([outside]))


def assigned(x, index, value):
    x = x.clone()
    x[index] = value
    return x


case(
    lambda x, i, y: (assigned(x, i, y), assigned(x, (i, i), y[None, None]), assigned(x, (..., i), 3)),
    rows(X),
    DISTINCT,
    randn(5),
)
case(
    lambda x, i, y: (assigned(x, (slice(None), i, -i), y.T), assigned(x, (i, ..., i), y[:, :1])),
    X,
    DISTINCT,
    randn(2, 3),
)
case(lambda x, i, j, y: x.index_put((i, j), y, accumulate=True), rows(X), I, J, randn(4, 5))
case(lambda x, i, y: assigned(x, i, y), randint(0, 9, 4), J, randint(10, 99, 4))
case(lambda x, i: assigned(x, i, 1.0), X, NONE)
case(
    lambda x, m, y: (assigned(x, m, y[0]), assigned(x, m, y), assigned(x, m, x[m] * 2)),
    rows(X),
    rows(mask(3, 4)),
    randn(5),
)
case(lambda x, m, y: (x.index_put((m,), y, True), assigned(x, (slice(None), m[0]), y)), X, mask(3, 4), randn())
case(lambda x, i: x.index_put((i,), torch.tensor(True), accumulate=True), mask(4), J)

K = torch.tensor([2, 0, 2, 1])
case(lambda x, k: (x.index_select(0, k), odd(x).index_select(-1, k), x.index_select(1, k[0])), rows(X), K)
case(
    lambda x, k, y: (x.index_add(1, k, y), x.index_add(1, k, y, alpha=-2), x.index_fill(1, -k, 7)),
    rows(X),
    K,
    rows(X + 1),
)
case(lambda x, k, y: (x.index_copy(0, k, y), x.index_fill(2, k, y[0, 0, 0])), rows(X), DISTINCT, randn(2, 4, 5))
case(
    lambda x, k: (x.index_select(0, k), x.index_add(0, k, x), x.index_fill(0, k, 1), x.gather(0, k)),
    randn(),
    torch.tensor(0),
)
case(lambda x, k: (x.index_select(1, k), x.index_add(0, k, x[:0]), x.index_fill(0, k, 1)), X, NONE)
case(lambda x, j, y: (x.take(j[None]), x.put(j, y, accumulate=True), x.put(j[:2], y[:2])), rows(X), J, randn(4))

for dim in 0, 1, -1:
    case(lambda x, k, d=dim: (odd(x).gather(d, k), x.gather(d, k[:2, :1, :3])), rows(X), rows(randint(0, 3, 3, 4, 5)))
    case(
        lambda x, k, y, d=dim: (x.scatter_add(d, k, y), x.scatter(d, k, 2.5)),
        rows(X),
        randint(0, 3, 2, 3, 4),
        randn(2, 3, 4),
    )
case(
    lambda x, y: (x.scatter(2, x.argsort()[..., :2], y), x.take_along_dim(x.argsort(1), 1)),
    rows(X),
    rows(randn(3, 4, 2)),
)
case(
    lambda x, k: (x.scatter(0, k, x), x.scatter(0, k, 3, reduce="add"), x.scatter(0, k, x, reduce="multiply")),
    J + 5,
    K[:3],
)
case(lambda x, k: (x.scatter(1, k, x), x.gather(1, k), x.scatter_add(0, k, x)), X, NONE.view(0, 4, 5), gradient=False)
case(lambda x, k: x.scatter(0, k, x * 2), randn(), torch.tensor(0))
for reduce in "sum", "prod", "mean", "amax", "amin":

    def reduced(x, k, y, reduce=reduce):
        return [x.scatter_reduce(0, k, y, reduce, include_self=include) for include in (True, False)]

    case(reduced, randn(4, 2), rows(randint(0, 3, 5, 2)), rows(randn(5, 2)))
    case(reduced, randint(-9, 9, 4), K, randint(-9, 9, 4))
    case(
        reduced, torch.tensor([math.nan, 1, 2, math.inf]), K, torch.tensor([math.nan, 5, 1, -math.inf]), gradient=False
    )
case(
    lambda x, k, y: (x.index_reduce(1, k, y, "mean", include_self=False), x.index_reduce(1, k, y, "amax")), X, K, X + 1
)
for outside in 4, -1:
    fails("ind(ex|ices)", lambda x, k: x.gather(1, k), X, torch.full([3, 1, 5], outside))
    fails("ind(ex|ices)", lambda x, k: x.scatter(1, k, 1), X, torch.full([1, 1, 1], outside))
    fails("ind(ex|ices)", lambda x, k: x.scatter_reduce(0, k, x, "prod"), randn(4), torch.tensor([outside]))
    fails("ind(ex|ices)", lambda x, k: x.index_select(1, k), X, torch.tensor([outside]))
    fails("ind(ex|ices)", lambda x, k: x.index_add(0, k, x[:1]), randn(4), torch.tensor([outside]))
    fails("one_hot", lambda k: F.one_hot(k, 4), torch.tensor([outside]))

case(lambda x: (x.nonzero(), torch.where(x > 0), x[:0].nonzero(), x.flatten()[0].nonzero()), rows(randint(0, 2, 3, 4)))
case(lambda x: (x.nonzero_static(size=2), x.nonzero_static(size=15, fill_value=-2)), mask(3, 4))
case(lambda x, m, y: x.masked_scatter(m, y), rows(X), mask(4, 5), rows(X * 2))
case(lambda x, m: (aten.masked_select(x, m), aten.masked_select(x[0, 0], m)), X, mask(4, 5))
fails("ind(ex|ices)", lambda x, y: x.masked_scatter(x == x, y), X, randn(3))
case(
    lambda x, n: (x.repeat_interleave(n, 1), x.repeat_interleave(n, 1, output_size=5), n.repeat_interleave(n * 0)),
    rows(X),
    K,
)
fails("must not be negative", torch.repeat_interleave, J)
fails("output_size", lambda n: torch.repeat_interleave(n, output_size=4), K)
case(lambda k: (F.one_hot(k, 5), F.one_hot(k)), rows(K))
