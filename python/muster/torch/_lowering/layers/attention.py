"""Scaled dot-product attention.

PyTorch chooses this op unless there is dropout, the mask needs a gradient or the shapes are unusual. It then writes
attention in terms of products and softmax, which have rules of their own.
"""

from __future__ import annotations

import torch

from muster.torch._lowering import ops
from muster.torch._lowering.array import Array, as_array, emit_several
from muster.torch._lowering.registry import rule
from muster.torch._trace import Ref

aten = torch.ops.aten


def _swap_heads(x: Array) -> Array:
    """The kernels have the heads after the positions, where a projection leaves them."""
    return ops.swap_axes(x.widened(), 1, 2)


def _inputs(query: Array, key: Array, value: Array, mask: Array | None, scale: float | None) -> list[Array]:
    q, k, v = map(_swap_heads, (query, key, value))
    factor = ops.rsqrt(as_array(q.shape[-1], q.dtype)) if scale is None else as_array(scale, q.dtype)
    return [q, k, v, as_array(0 if mask is None else mask, q.dtype), factor]


def _attend(inputs: list[Array], causal: bool) -> list[Array]:
    q = inputs[0]
    return emit_several("TorchAttention", inputs, [(q.dtype, q.shape), (q.dtype, q.shape[:3])], causal=bool(causal))


@rule(aten._scaled_dot_product_flash_attention_for_cpu.default)
def attention(
    out: tuple[Ref, Ref],
    query: Array,
    key: Array,
    value: Array,
    is_causal: bool,
    attn_mask: Array | None,
    scale: float | None,
) -> list[Array]:
    return [_swap_heads(result) for result in _attend(_inputs(query, key, value, attn_mask, scale), is_causal)]


@rule(aten._scaled_dot_product_flash_attention_for_cpu_backward.default)
def attention_backward(
    results: tuple[Ref, Ref, Ref],
    grad_out: Array,
    query: Array,
    key: Array,
    value: Array,
    out: Array,
    logsumexp: Array,
    dropout_p: float,
    is_causal: bool,
    attn_mask: Array | None,
    scale: float | None,
) -> list[Array]:
    inputs = _inputs(query, key, value, attn_mask, scale)
    # PyTorch 2.11 traces `logsumexp` as float32 even for float64 queries, so that one has lost digits.
    log_sums = _swap_heads(logsumexp) if logsumexp.dtype == inputs[0].dtype else _attend(inputs, is_causal)[1]
    inputs += [_swap_heads(out), log_sums, _swap_heads(grad_out)]
    gradients = emit_several(
        "TorchAttentionGrad", inputs, [(x.dtype, x.shape) for x in inputs[:3]], causal=bool(is_causal)
    )
    return [_swap_heads(gradient) for gradient in gradients]
