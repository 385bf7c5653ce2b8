"""The losses that have kernels, or that some version of PyTorch cannot trace. Its decompositions serve the rest."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch.nn import _reduction
from torch.nn import functional as F

from muster.torch._lowering import ops
from muster.torch._lowering.array import Array, emit, emit_several, reshape
from muster.torch._lowering.layers.channels import channels_first, channels_last
from muster.torch._lowering.layers.own_ops import define_op, refuse_second_derivative
from muster.torch._lowering.registry import replacement, rule
from muster.torch._trace import Ref

aten = torch.ops.aten

_REDUCTIONS = ("none", "mean", "sum")  # By ATen's number for each.


def _classes_last(x: Array) -> Array:
    return x.widened() if x.rank == 1 else channels_last(x.widened())


def _nll_inputs(scores: Array, target: Array, weight: Array | None) -> list[Array]:
    rows = math.prod(scores.shape[:-1])
    weights = ops.zeros([0], scores.dtype) if weight is None else weight.to(scores.dtype)
    return [reshape(scores, [rows, scores.shape[-1]]), reshape(target.to(torch.int64), [rows]), weights]


@rule(aten.nll_loss_forward.default, aten.nll_loss2d_forward.default)
def nll_loss(
    out: tuple[Ref, Ref], x: Array, target: Array, weight: Array | None, reduction: int, ignore_index: int
) -> list[Array]:
    scores, labels, _ = inputs = _nll_inputs(_classes_last(x), target, weight)
    results = [(scores.dtype, () if reduction else labels.shape), (scores.dtype, ())]
    loss, total = emit_several(
        "TorchNllLoss", inputs, results, reduction=_REDUCTIONS[reduction], ignored_label=ignore_index
    )
    return [reshape(loss, out[0].shape), total]


@rule(aten.nll_loss_backward.default, aten.nll_loss2d_backward.default)
def nll_loss_backward(
    out: Ref,
    grad_output: Array,
    x: Array,
    target: Array,
    weight: Array | None,
    reduction: int,
    ignore_index: int,
    total_weight: Array,
) -> Array:
    moved = _classes_last(x)
    scores, labels, _ = inputs = _nll_inputs(moved, target, weight)
    inputs += [total_weight.to(scores.dtype), reshape(grad_output.to(scores.dtype), () if reduction else labels.shape)]
    settings = {"reduction": _REDUCTIONS[reduction], "ignored_label": ignore_index}
    dx = reshape(emit("TorchNllLossGrad", inputs, scores.dtype, scores.shape, **settings), moved.shape)
    return dx if x.rank == 1 else channels_first(dx)


def _reduced(losses: torch.Tensor, reduction: str, size_average: bool | None, reduce: bool | None) -> torch.Tensor:
    """The last two are the deprecated way to name a reduction."""
    if size_average is not None or reduce is not None:
        reduction = _reduction.legacy_get_string(size_average, reduce)
    return (torch.clone, torch.mean, torch.sum)[_reduction.get_enum(reduction)](losses)


@replacement(F.cross_entropy)
def cross_entropy_of_probabilities(
    input: torch.Tensor,
    target: torch.Tensor,
    weight: torch.Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Any:
    """PyTorch 2.11 cannot trace this form for a batch of varying size."""
    if not target.is_floating_point() or target.shape != input.shape:
        return NotImplemented
    axis = 0 if input.dim() == 1 else 1
    if label_smoothing > 0:
        target = target * (1 - label_smoothing) + label_smoothing / input.shape[axis]
    terms = input.log_softmax(axis) * target
    if weight is not None:
        terms = terms * weight.view(-1, *[1] * (input.dim() - axis - 1))
    return _reduced(-terms.sum(axis), reduction, size_average, reduce)


@replacement(F.binary_cross_entropy)
def weighted_binary_cross_entropy(
    input: torch.Tensor,
    target: torch.Tensor,
    weight: torch.Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Any:
    """PyTorch 2.11 cannot broadcast the weights to a batch of varying size."""
    if weight is None:
        return NotImplemented
    return _reduced(F.binary_cross_entropy(input, target, reduction="none") * weight, reduction, size_average, reduce)


@replacement(F.multilabel_margin_loss)
def multilabel_margin_loss(
    input: torch.Tensor,
    target: torch.Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> torch.Tensor:
    """PyTorch 2.11's decomposition also counts the labels after the first negative one."""
    scores, classes = torch.atleast_1d(input), torch.atleast_1d(target)
    listed = ((classes < 0).cumsum(-1) == 0).unsqueeze(-1)
    is_label = (listed & (classes.unsqueeze(-1) == torch.arange(scores.shape[-1]))).any(-2, keepdim=True)
    of_labels = scores.gather(-1, torch.where(listed.squeeze(-1), classes, 0))
    shortfalls = (1 - of_labels.unsqueeze(-1) + scores.unsqueeze(-2)).relu()
    losses = torch.where(listed & ~is_label, shortfalls, 0).sum((-2, -1)) / scores.shape[-1]
    return _reduced(losses, reduction, size_average, reduce)


def _ctc_results(log_probs: torch.Tensor, *_: Any) -> tuple[torch.Tensor, torch.Tensor]:
    return log_probs.new_empty(log_probs.shape[1]), log_probs.new_empty(log_probs.shape)


def _save_ctc(ctx: Any, inputs: Any, output: tuple[torch.Tensor, torch.Tensor]) -> None:
    ctx.mark_non_differentiable(output[1])
    ctx.save_for_backward(*output)
    ctx.zero_infinity = inputs[-1]


def _ctc_gradient(ctx: Any, dloss: torch.Tensor, _: Any) -> tuple[torch.Tensor | None, ...]:
    refuse_second_derivative("the CTC loss", "use another loss for that term")
    loss, gradient = ctx.saved_tensors
    if ctx.zero_infinity:
        gradient = torch.where(loss.unsqueeze(1) == math.inf, 0, gradient)
    return gradient * dloss.unsqueeze(1), None, None, None, None, None


# Gives the loss of each sequence, and its gradient.
_CTC = define_op(
    "ctc_loss(Tensor log_probs, Tensor targets, Tensor input_lengths, Tensor target_lengths, int blank,"
    " bool zero_infinity) -> (Tensor, Tensor)",
    _ctc_results,
    _ctc_gradient,
    _save_ctc,
)


@rule(_CTC)
def ctc(
    out: tuple[Ref, Ref],
    log_probs: Array,
    targets: Array,
    input_lengths: Array,
    target_lengths: Array,
    blank: int,
    zero_infinity: bool,
) -> list[Array]:
    inputs = [log_probs, *(integers.to(torch.int64) for integers in (targets, input_lengths, target_lengths))]
    return emit_several("TorchCtcLoss", inputs, [(ref.dtype, ref.shape) for ref in out], blank=blank)


def _as_lengths(lengths: Any) -> torch.Tensor:
    if isinstance(lengths, torch.Tensor):
        return lengths.reshape(-1)
    return torch.stack([n if isinstance(n, torch.Tensor) else torch.full((), n, dtype=torch.int64) for n in lengths])


@replacement(F.ctc_loss)
def ctc_loss(
    log_probs: torch.Tensor,
    targets: torch.Tensor,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Any:
    """PyTorch's own function reads the lengths in C++, where a trace cannot follow."""
    if reduction not in _REDUCTIONS:
        return NotImplemented  # PyTorch raises its own error.
    batched = log_probs.dim() == 3
    lengths = _as_lengths(input_lengths), _as_lengths(target_lengths)
    loss, _ = _CTC(log_probs if batched else log_probs.unsqueeze(1), targets, *lengths, blank, zero_infinity)
    if zero_infinity:
        loss = torch.where(loss == math.inf, 0, loss)
    if reduction == "mean":
        return (loss / lengths[1].clamp(min=1)).mean()
    return loss if batched and reduction == "none" else loss.sum()
