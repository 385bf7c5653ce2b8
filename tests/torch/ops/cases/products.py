import math

import torch
from harness import case, odd, randint, randn, rows
from torch.nn import functional as F

aten = torch.ops.aten

case(torch.mm, rows(randn(3, 4)), randn(4, 5))
case(lambda a, b: a.t() @ b.t(), randn(4, 3), randn(5, 4))
case(lambda a, b: (odd(a) @ odd(b)).t(), randn(3, 4), randn(4, 5))
case(lambda a: a.t() @ a, rows(randn(3, 4)))
case(torch.mm, randn(3, 0), randn(0, 5))
case(torch.mm, randn(0, 4), randn(4, 5))
case(torch.mm, randint(-9, 9, 3, 4), randint(-9, 9, 4, 5))
case(lambda a, b: a.t() @ b, randn(4, 3, dtype=torch.complex64), randn(4, 5, dtype=torch.complex64))
case(torch.mm, randn(3, 4, dtype=torch.bfloat16), randn(4, 5, dtype=torch.bfloat16))

case(lambda x, w, b: F.linear(x, w, b).relu(), rows(randn(3, 4)), randn(5, 4), randn(5))
case(F.linear, rows(randn(3, 2, 4)), randn(1, 4), randn(1))
case(F.linear, randn(4), randn(5, 4), randn(5))
case(F.linear, randn(3, 4, dtype=torch.float16), randn(5, 4, dtype=torch.float16), randn(5, dtype=torch.float16))
case(lambda x, a, b: torch.addmm(x, a, b, beta=0.5, alpha=-2), randn(3, 1), randn(3, 4), randn(4, 5))
case(lambda a, b: torch.addmm(torch.full((5,), math.nan), a, b, beta=0), randn(3, 4), randn(4, 5))
case(lambda x, a, b: torch.addmm(x, a, b, beta=2, alpha=3), randint(0, 9, 5), randint(0, 9, 3, 4), randint(0, 9, 4, 5))

case(torch.bmm, rows(randn(2, 3, 4)), rows(randn(2, 4, 5)))
case(lambda a, b: a.mT @ b.mT, randn(2, 4, 3), randn(2, 5, 4))
case(lambda a, b: a.mT @ b, randn(2, 4, 3, dtype=torch.complex64), randn(2, 4, 5, dtype=torch.complex64))
case(torch.matmul, rows(randn(2, 1, 3, 4)), randn(3, 4, 5))
case(lambda x, a, b: torch.baddbmm(x, a, b, beta=0.5, alpha=2), randn(3, 1), randn(2, 3, 4), randn(2, 4, 5))
case(lambda x, a, b: torch.addbmm(x, a, b, beta=0.5, alpha=2), randn(5), randn(2, 3, 4), randn(2, 4, 5))
case(torch.mv, rows(randn(3, 4)), randn(4))
case(torch.addmv, randn(3), randn(3, 4), randn(4))
case(torch.addr, randn(3, 4), randn(3), randn(4))
case(torch.dot, rows(randn(4)), rows(randn(4)))
case(torch.vdot, randn(4, dtype=torch.complex64), randn(4, dtype=torch.complex64))
case(F.bilinear, rows(randn(3, 2, 4)), rows(randn(3, 2, 5)), randn(6, 4, 5), randn(6))
case(lambda a, b: torch.einsum("bij,bkj->bki", a, b), rows(randn(2, 3, 4)), rows(randn(2, 5, 4)))

for p in 0.5, 1, 2, 3, math.inf:
    case(lambda a, b, p=p: torch.cdist(a, b, p), rows(randn(3, 4)), randn(2, 5, 4))
    case(lambda a, p=p: F.pdist(a, p), rows(randn(5, 3)))
case(torch.cdist, rows(randn(3, 4)), randn(30, 4))
for op in aten._cdist_forward, aten._cdist_forward.default:
    case(lambda a, b, op=op: op(a, b, 1.5, None), randn(3, 4), randn(5, 4))
for op in aten._pdist_forward, aten._pdist_forward.default:
    case(lambda a, op=op: op(a, 2.0), randn(3, 4))
case(lambda a: torch.cdist(a, a), rows(randn(3, 4)))
case(
    lambda a, b: (F.cosine_similarity(a, b), F.pairwise_distance(a, b), F.normalize(a)),
    rows(randn(3, 4)),
    rows(randn(3, 4)),
)
