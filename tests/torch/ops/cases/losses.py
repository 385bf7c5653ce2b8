from functools import partial

import torch
from harness import case, fails, odd, rand, randint, randn, rows
from torch.nn import functional as F


def signs(*shape: int) -> torch.Tensor:
    return randint(0, 2, *shape) * 2 - 1


def pair(make: object = randn) -> tuple[rows, rows]:
    return rows(make(4, 3)), rows(make(4, 3))


WEIGHTS = rand(3)
LABEL_SETS = torch.tensor([[2, 0, -1], [1, -1, 2], [-1, 0, 0], [0, 1, 2]])
for reduction in "none", "mean", "sum":
    for loss, settings, arguments in [
        (F.cross_entropy, {}, (rows(randn(4, 3)), rows(randint(0, 3, 4)))),
        (
            F.cross_entropy,
            {"weight": WEIGHTS, "ignore_index": 1},
            (rows(randn(4, 3, 2, 5)), rows(randint(0, 3, 4, 2, 5))),
        ),
        (
            F.cross_entropy,
            {"weight": WEIGHTS, "label_smoothing": 0.1},
            (rows(randn(3, 3)), rows(torch.tensor([2, -100, 0]))),
        ),
        (F.cross_entropy, {"label_smoothing": 0.1}, pair(rand)),
        (F.cross_entropy, {"weight": WEIGHTS}, (randn(4, 3, 2), rand(4, 3, 2))),
        (F.nll_loss, {"weight": WEIGHTS}, (randn(3), torch.tensor(2))),
        (F.nll_loss, {}, (rows(randn(4, 3, 5)), rows(randint(0, 3, 4, 5)))),
        (F.nll_loss, {}, (randn(2, 3), torch.tensor([-100, -100]))),
        (F.nll_loss, {}, (randn(0, 3), randint(0, 3, 0))),
        (F.mse_loss, {}, pair()),
        (F.l1_loss, {}, pair()),
        (F.smooth_l1_loss, {"beta": 0.5}, pair()),
        (F.huber_loss, {"delta": 0.5}, pair()),
        (F.binary_cross_entropy, {"weight": WEIGHTS}, pair(rand)),
        (F.binary_cross_entropy_with_logits, {"weight": WEIGHTS, "pos_weight": WEIGHTS + 1}, pair()),
        (F.kl_div, {"log_target": reduction == "sum"}, pair(rand)),
        (F.poisson_nll_loss, {"full": True}, (rows(randn(4, 3)), rows(rand(4, 3) * 3))),
        (F.gaussian_nll_loss, {"full": True, "var": 0.5}, pair()),
        (lambda x, y, **s: F.soft_margin_loss(x, y.detach(), **s), {}, pair()),
        (F.multilabel_soft_margin_loss, {"weight": WEIGHTS}, pair(rand)),
        (F.hinge_embedding_loss, {}, (rows(randn(4, 3)), rows(signs(4, 3)))),
        (F.margin_ranking_loss, {"margin": 0.1}, (*pair(), rows(signs(4, 3)))),
        (F.cosine_embedding_loss, {"margin": 0.1}, (*pair(), rows(signs(4)))),
        (F.triplet_margin_loss, {"swap": True}, (*pair(), rows(randn(4, 3)))),
        (F.triplet_margin_with_distance_loss, {}, (*pair(), rows(randn(4, 3)))),
        (F.multi_margin_loss, {"p": 2, "weight": WEIGHTS}, (rows(randn(4, 3)), rows(randint(0, 3, 4)))),
        (F.multilabel_margin_loss, {}, (rows(randn(4, 3)), rows(LABEL_SETS))),
    ]:
        case(partial(loss, reduction=reduction, **settings), *arguments)

case(lambda x, y: F.cross_entropy(odd(x), odd(y)), randn(4, 3, dtype=torch.float64), randint(0, 3, 4))
case(F.cross_entropy, randn(4, 3, dtype=torch.bfloat16), randint(0, 3, 4))
case(lambda x, y: F.binary_cross_entropy(x, y.detach()), torch.tensor([0.0, 1, 0, 1]), torch.tensor([0.0, 0, 1, 1]))
case(partial(F.kl_div, reduction="batchmean"), *pair(rand))
case(F.multilabel_margin_loss, randn(3), LABEL_SETS[1])
case(partial(F.cross_entropy, size_average=False), randn(3), rand(3))
fails("the label 3 is outside", F.cross_entropy, randn(2, 3), torch.tensor([0, 3]))


def inner_step(x: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    (slope,) = torch.autograd.grad(F.cross_entropy(x, labels), x, create_graph=True)
    return F.cross_entropy(x - slope, labels)


case(inner_step, rows(randn(4, 3)), rows(randint(0, 3, 4)))


def ctc(x: torch.Tensor, *targets_and_lengths: object, **settings: object) -> torch.Tensor:
    return F.ctc_loss(x.transpose(0, 1).log_softmax(2), *targets_and_lengths, **settings)


TARGETS, STEPS, LABELS = (
    torch.tensor([[1, 1, 2], [3, 2, 0], [0, 0, 0]]),
    torch.tensor([7, 5, 3]),
    torch.tensor([3, 2, 0]),
)
for reduction in "none", "mean", "sum":
    case(partial(ctc, reduction=reduction), rows(randn(3, 7, 4)), rows(TARGETS), rows(STEPS), rows(LABELS))
case(partial(ctc, blank=4), randn(3, 7, 5, dtype=torch.float64), torch.tensor([0, 0, 2, 3, 1]), STEPS, LABELS)
case(lambda x: ctc(x, TARGETS, (3, 5, 3), (3, 2, 0), zero_infinity=True), randn(3, 7, 4))
case(lambda x: F.ctc_loss(x, TARGETS[0], STEPS[0], LABELS[0], reduction="none"), randn(7, 4))
fails("an input cannot have length 8", ctc, randn(3, 7, 4), TARGETS, STEPS + 1, LABELS)
