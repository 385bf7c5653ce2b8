"""Views, copies, joins, and writes through views."""

import torch
from harness import case, fails, mask, odd, randint, randn, rows
from torch.nn import functional as F

aten = torch.ops.aten

X = randn(3, 4, 5)

for x in rows(X), X[:0], X.long():
    case(
        lambda x: (
            x.flatten(),
            x.flatten(1),
            odd(x).reshape(-1, 10),
            x[:, None],
            x[:, :1].squeeze(1),
            x.mT.contiguous(),
        ),
        x,
    )
    case(lambda x: (x.permute(2, 0, 1), x.transpose(0, -1).movedim(1, 0), x.sum(2).t(), x.flip(0, 2), x.rot90()), x)
    case(lambda x: (x[1:], x[:, -3:9:2], x[:-1], x[::2], x[..., 3:1], odd(x)[:, 1:3], x[:, -1], x.narrow(2, 1, 2)), x)
    case(lambda x: (x.split(2, 2), x.split([1, 3], 1), odd(x).chunk(2, 1), x.unbind(1), x.tensor_split(3, 2)), x)
    case(lambda x: (torch.cat([x, x * 2]), torch.cat([odd(x), odd(x)[:, 1:]], -2), torch.stack([x, odd(x)], 1)), x)
    case(lambda x: (x[:, :1].expand(2, -1, 3, -1), x.repeat(2, 1, 2, 1), x.roll((1, -7), (0, 2)), x.roll(3)), x)
    case(
        lambda x: (F.pad(x, (1, 2)), F.pad(odd(x), (-1, 2, 0, -2, 1, 0), value=3), x.tril(), x.triu(-1), x.tril(-9)), x
    )
    case(lambda x: (x.diagonal(1, 1, 2), x.diagonal(-2, 2, 1), x.diagonal(9, 1, 2), x.diag_embed(-1, 1, 3)), x)
    case(lambda x: (x.unfold(2, 3, 1), odd(x).unfold(1, 2, 2), x.repeat_interleave(2, 1)), x)
case(lambda x: (x[0], x[-1], x.unfold(0, 2, 1), (x[:, 0] @ x[:, 1].T).diagonal(), x.expand(2, *x.shape)), rows(X))
case(
    lambda x: (
        x.t(),
        x.transpose(0, -1),
        x.flip(0),
        x.squeeze(0),
        x.view(1, 1),
        x.unfold(0, 1, 1),
        x.repeat(2),
        x.roll(1),
    ),
    randn(),
)
case(
    lambda x: (x.squeeze(), x.squeeze((0, 1)), aten.alias(x), x.detach(), aten._reshape_alias(x, [3], [1])),
    randn(1, 3, 1),
)
case(lambda x: (aten.unsafe_split(x, 2), aten.unsafe_split_with_sizes(x, [1, 2])), randn(3), gradient=False)
case(
    lambda x, y: (torch.cat([x, y, torch.tensor([])]), torch.stack([x, y]), torch.cat([x[:0], x])),
    randn(2, 2),
    mask(2, 2),
)
case(lambda x: [x.view(dtype) for dtype in (torch.int32, torch.uint8, torch.int64)], rows(randn(3, 4)), gradient=False)
case(lambda x: (F.pixel_shuffle(x, 2), F.pixel_unshuffle(x, 2), F.channel_shuffle(x, 2)), rows(randn(2, 4, 2, 2)))
case(
    lambda x, y: (torch.block_diag(x.diag(), y), torch.meshgrid(x, x, indexing="xy"), torch.kron(y, y)),
    randn(3),
    randn(2, 2),
)
case(lambda x: x.contiguous(memory_format=torch.channels_last).permute(0, 2, 3, 1).view(-1, 3), rows(randn(2, 3, 2, 2)))

case(lambda x: (x.as_strided((2, 3), (1, 2)), x.as_strided((3, 3), (0, 7), 5), x.as_strided((), ())), X)
case(
    lambda x: (x[1].as_strided((4, 9), (2, 3)), x.mT.as_strided((5,), (3,), 1), (odd(x) * 2).as_strided((9,), (2,))), X
)
case(lambda x: x.as_strided((x.shape[0], 9, 4), (20, 2, 1)), rows(X), gradient=False)
case(lambda x, y: torch.as_strided_scatter(x, y, (2, 2), (1, 7), 3), X, randn(2, 2))
case(lambda x: (x.clone().resize_(2, 7), aten.resize(x, [70])[:60]), X, gradient=False)
case(lambda x, y: (x.slice_scatter(y, 1, 1, None, 2), x.select_scatter(y[:, 0], -2, -1)), rows(X), rows(randn(3, 2, 5)))
case(lambda x, y: x.diagonal_scatter(y, -1, 2, 1), rows(X), rows(randn(3, 4)))


def writes(x, y):
    x = x.clone()
    x[:, 1] = y
    x[1:, :, ::2] *= 2
    x.mT[:, 0].add_(y[:4])
    x.diagonal(0, 1, 2).zero_()
    x.view(-1, 10)[:, 3].fill_(y[0])
    x.narrow(1, 2, 2).sigmoid_()
    return x


case(writes, rows(X), randn(5))
case(writes, X.double(), randint(0, 9, 5))
case(lambda x: x.clone().fill_diagonal_(2), randn(3, 3))
case(lambda x, y: torch.empty_like(x).copy_(y), X.double(), randn(4, 1))

case(lambda x, n: (x[: n.item()], x.select(0, n.item()), x.split([n.item(), 3 - n.item()])), X, torch.tensor(2))
fails("out of range|cannot take", lambda x, n: x.select(0, n.item()), X, torch.tensor(3))
fails("cannot take", lambda x, n: x.narrow(0, 0, n.item()), X, torch.tensor(4))
fails("cannot take", lambda x, m: x[m] * x[~m], X, torch.tensor([True, False, False]))
fails("cannot take", lambda x, n: x.split(n.tolist()), X, torch.tensor([1, 1]))
