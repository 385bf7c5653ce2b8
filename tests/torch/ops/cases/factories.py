"""Tensors from numbers, numbers from tensors and sizes, and assertions."""

import math

import torch
from harness import case, fails, randint, randn, rows

aten = torch.ops.aten

X = randn(3, 2)

for x in rows(X), X[:0].half(), X[0, 0].long():
    case(
        lambda x: (
            torch.zeros_like(x),
            torch.ones_like(x, dtype=torch.bool),
            torch.full_like(x, 2.5),
            x.clone().fill_(3),
        ),
        x,
    )
    case(lambda x: (x.new_zeros(x.shape), x.new_ones(2), x.new_full(x.shape, -1), x.clone().zero_()), x)
    case(lambda x: (torch.zeros(x.shape), torch.ones(x.shape), torch.full(x.shape, 7), torch.scalar_tensor(2)), x)
case(lambda x: aten._efficientzerotensor([2]) + x, X)


def unset(x):
    tensors = torch.empty(3, 2), torch.empty_like(x), x.new_empty(3, 2), x.new_empty_strided((3, 2), (1, 3))
    tensors += torch.empty_strided((3, 2), (1, 4)), torch.empty_permuted((3, 2), (1, 0))
    return [tensor.index_copy(0, torch.arange(3), x) for tensor in tensors]


case(unset, X)
case(lambda: (torch.arange(5), torch.arange(2, -7, -3), torch.arange(0, 1, 0.1), torch.arange(3, 3), torch.arange(2.5)))
case(
    lambda: (
        torch.linspace(-1, 2, 7),
        torch.logspace(0, 2, 3),
        torch.linspace(0, 9, 4, dtype=torch.int64),
        torch.eye(2, 3),
    )
)
case(lambda: (torch.tril_indices(3, 4, 1), torch.triu_indices(4, 3, -1), torch.hann_window(5), torch.hamming_window(4)))
case(lambda: (torch.blackman_window(5), torch.bartlett_window(4), torch.kaiser_window(5)))
case(lambda x: (torch.arange(len(x)), torch.arange(1, 2 * len(x), 2), torch.eye(len(x))), rows(X))
for constant in (
    torch.arange(6.0).view(2, 3).T,
    torch.tensor([1, 2], dtype=torch.bfloat16),
    torch.tensor([1j, 2]).conj(),
):
    case(lambda x, c=constant: (x * c, x + torch.tensor([1, 2])), X)


def arithmetic_on_a_size(x):
    n = x.shape[0]
    whole = n // 2, (n + 1) % 3, n**2 - 1, torch.sym_max(n, 4), torch.sym_min(n, 4), torch.sym_int(n * 0.7), abs(n - 9)
    rounded = math.floor(n / 2), math.ceil(n / 2), round(n / 2), n << 1, n & 6
    real = n / 7, n**0.5, 1 / torch.sym_float(n), torch.sym_sqrt(n), round(n / 7, 2), 2.0**-n
    return [x * number for number in (*whole, *rounded, *real)]


case(arithmetic_on_a_size, rows(X), gradient=False)
case(lambda x: x * 2 if x.shape[0] % 2 == 1 and not 9 < x.shape[0] else x, rows(X))
fails("holds only if", lambda x: x * 2 if x.shape[0] > 4 else x, rows(X))
case(lambda x, n: (x * x.sum().item(), torch.arange(n.sum().item()), x.new_ones(n[0].item(), 2)), X, randint(1, 4, 2))


def asserting(x):
    torch._assert_async(x.sum() > 0)
    torch._assert_async(x.min() > -1, "too small")
    return x


case(asserting, X.abs())
fails("must be true", asserting, -X.abs())
fails("too small", asserting, torch.tensor([9.0, -2]))
fails("cannot run aten.special_airy_ai", torch.special.airy_ai, X)
fails("with the argument sparse_grad", lambda x: x.gather(0, x.long() * 0, sparse_grad=True), X)
