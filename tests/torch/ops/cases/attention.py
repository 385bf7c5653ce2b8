import math
from functools import partial

import torch
from harness import case, mask, odd, randn, rows
from torch.nn import functional as F

attend = F.scaled_dot_product_attention


def inputs(queries: int, keys: int, key_heads: int = 4, dtype: torch.dtype = torch.float32) -> list[rows]:
    shapes = (4, queries), (key_heads, keys), (key_heads, keys)
    return [rows(randn(2, *shape, 8, dtype=dtype)) for shape in shapes]


case(attend, *inputs(5, 7))
case(partial(attend, scale=0.7), *inputs(1, 1))
case(partial(attend, is_causal=True), *inputs(5, 7, dtype=torch.float64))
case(partial(attend, is_causal=True), *inputs(100, 60))
case(partial(attend, enable_gqa=True), *inputs(50, 19, key_heads=2))
case(attend, *inputs(5, 7, dtype=torch.bfloat16))
case(lambda x: attend(*[odd(x).contiguous()] * 3), randn(2, 3, 4, 5))
case(lambda x: attend(*[x.transpose(0, 1).unsqueeze(0)] * 3, is_causal=True), rows(randn(6, 2, 4)))

# Masks that broadcast in each way, and rows that are wholly masked.
case(attend, *inputs(5, 7), mask(5, 7) & (torch.arange(5) > 0).unsqueeze(1))
case(attend, *inputs(5, 7), rows(mask(2, 1, 1, 7)))
case(attend, *inputs(50, 7), mask(1, 4, 50, 1))
case(lambda q, k, v, bias: attend(q, k, v, bias.detach()), *inputs(5, 7), rows(randn(2, 4, 5, 7)))

# PyTorch writes these in terms of products.
case(attend, *inputs(5, 7), randn(5, 7).index_fill(0, torch.tensor(1), -math.inf))
case(attend, rows(randn(2, 5, 8)), rows(randn(2, 7, 8)), rows(randn(2, 7, 3)))


def multi_head(
    need_weights: bool, x: torch.Tensor, y: torch.Tensor, padding: torch.Tensor, *weights: torch.Tensor
) -> object:
    queries, keys = x.transpose(0, 1), y.transpose(0, 1)
    projections = (*weights[:2], None, None, False, 0.0, *weights[2:])
    return F.multi_head_attention_forward(queries, keys, keys, 8, 2, *projections, True, padding, need_weights)


for need_weights in True, False:
    padding = torch.arange(7) >= torch.tensor([[7], [3], [1]])
    weights = randn(24, 8) / 3, randn(24), randn(8, 8) / 3, randn(8)
    case(partial(multi_head, need_weights), rows(randn(3, 5, 8)), rows(randn(3, 7, 8)), rows(padding), *weights)
