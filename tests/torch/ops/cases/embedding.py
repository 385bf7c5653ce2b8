from functools import partial

import torch
from harness import case, fails, odd, randint, randn, rows
from torch.nn import functional as F

case(F.embedding, rows(randint(0, 5, 3, 4)), randn(5, 3))
case(lambda i, w: F.embedding(odd(i), odd(w), padding_idx=-2), randint(0, 5, 3, 4, dtype=torch.int32), randn(5, 3))
case(partial(F.embedding, scale_grad_by_freq=True, padding_idx=0), rows(randint(0, 5, 3, 4)), randn(5, 3))
case(F.embedding, randint(0, 5), randn(5, 3, dtype=torch.bfloat16))
case(F.embedding, randint(0, 5, 0), randn(5, 3))
case(partial(F.embedding, sparse=True), randint(0, 5, 4), randn(5, 3), gradient=False)
case(
    lambda i, w: (F.embedding(i, copy := w.clone(), max_norm=1.2, norm_type=1.5), copy),
    rows(randint(0, 4, 3)),
    randn(6, 3),
)
for index in -1, 5:
    fails("range|not in", F.embedding, torch.tensor([index]), randn(5, 3))

OFFSETS = torch.tensor([0, 0, 3, 4, 9])
for mode in "sum", "mean", "max":
    bag = partial(F.embedding_bag, mode=mode)
    case(bag, rows(randint(0, 6, 3, 4)), randint(0, 3, 6, 3).float())
    case(partial(bag, padding_idx=1), rows(torch.tensor([[1, 1], [0, 1], [2, 2]])), randn(6, 3))
    case(bag, randint(0, 6, 9), randn(6, 3), rows(OFFSETS))
    case(partial(bag, include_last_offset=True, padding_idx=-1), rows(randint(0, 6, 9)), randn(6, 3), OFFSETS)
case(
    lambda i, w, s: F.embedding_bag(i, w, mode="sum", per_sample_weights=s),
    randint(0, 6, 3, 4),
    randn(6, 3),
    randn(3, 4),
)
if torch.__version__ >= "2.16":  # PyTorch 2.11 divides by the counts of other indices.
    case(partial(F.embedding_bag, scale_grad_by_freq=True), rows(torch.tensor([[5, 1, 1], [1, 3, 5]])), randn(6, 3))
case(lambda i, w: F.embedding_bag(i, w.clone(), max_norm=1.0), randint(0, 6, 3, 4), randn(6, 3))
for function in torch.embedding_bag, torch.ops.aten._embedding_bag, torch.ops.aten._embedding_bag.default:
    case(lambda w, i, f=function: f(w, i, OFFSETS, False, 1)[0], randn(6, 3), randint(0, 6, 9))
