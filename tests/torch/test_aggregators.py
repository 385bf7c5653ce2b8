"""Each aggregator against its paper's formulas in plain PyTorch."""

import math

import pytest
import torch
from federation import accuracy, clip, floating, make_clients, make_model, reference, train, update_of, vector_of
from processes import listening
from torch import nn

import muster
from muster.aggregators import Clipped, Krum, Mean, Median, Quantized, TopK, TrimmedMean


def mean(updates, weights):
    return weights @ updates / weights.sum()


def median(updates, weights):
    return updates.quantile(0.5, dim=0)


def trimmed_mean(share):
    def combine(updates, weights):
        cut = int(share * len(updates))
        return updates.sort(dim=0).values[cut : len(updates) - cut].mean(0)

    return combine


def krum(attackers, selected):
    def combine(updates, weights):
        distances = (updates[:, None] - updates[None]).square().sum(2)
        scores = distances.sort(dim=1).values[:, 1 : len(updates) - attackers - 1].sum(1)
        return updates[scores.argsort()[:selected]].mean(0)

    return combine


def clipped(bound, inner=mean, quantile=None):
    def combine(updates, weights):
        nonlocal bound
        result = inner(clip(updates, bound), weights)
        if quantile is not None:
            bound *= math.exp(-0.2 * ((updates.norm(dim=1) <= bound).double().mean() - quantile))
        return result

    return combine


def top_k(share, inner=mean):
    memory = 0

    def combine(updates, weights):
        nonlocal memory
        owed = updates + memory
        positions = owed.abs().topk(math.ceil(share * owed.shape[1])).indices
        sent = torch.zeros_like(owed).scatter(1, positions, owed.gather(1, positions))
        memory = owed - sent
        return inner(sent, weights)

    return combine


FORMULAS = [
    (Mean(), mean),
    (Mean(weighted=False), lambda updates, weights: updates.mean(0)),
    (Median(), median),
    (TrimmedMean(0.3), trimmed_mean(0.3)),
    (Krum(1), krum(1, 1)),
    (Krum(selected=3), krum(2, 3)),
    (Clipped(0.5), clipped(0.5)),
    (Clipped(0.5, quantile=0.8), clipped(0.5, quantile=0.8)),
    (TopK(0.2), top_k(0.2)),
    (Clipped(0.5, inner=TopK(0.6, inner=Median())), clipped(0.5, top_k(0.6, median))),
]


@pytest.mark.parametrize(("aggregator", "combine"), FORMULAS, ids=[repr(pair[0]) for pair in FORMULAS])
def test_it_agrees_with_its_formula(aggregator, combine):
    model, clients = make_model(), make_clients(8)
    train(model, clients, 4, aggregator=aggregator)
    torch.testing.assert_close(vector_of(model), reference(clients, 4, combine), rtol=0, atol=1e-10)


def test_quantisation_takes_a_neighbouring_level_with_the_right_probability():
    model, client, copies = make_model(), make_clients()[3], 400
    parts = update_of(model, client).split([tensor.numel() for tensor in floating(model)])
    step = torch.cat([(part.abs().max() / 7).expand_as(part) for part in parts])
    start, exact = vector_of(model), torch.cat(parts) / step

    train(model, [client] * copies, 1, aggregator=Quantized(4))
    # Of the copies, a whole number went up, and it is binomial.
    ups = ((vector_of(model) - start) / step - (exact + 1e-9).floor()) * copies
    chance = (exact - (exact + 1e-9).floor()).clamp(min=0)
    torch.testing.assert_close(ups, ups.round(), rtol=0, atol=1e-6)
    assert ((ups - copies * chance).abs() <= 4 * (copies * chance * (1 - chance)).sqrt() + 1).all()


@pytest.mark.quick
def test_16_bit_updates_are_summed_in_float32():
    # In bfloat16 the sum would stop growing at 256 of these.
    model = nn.Linear(1, 1, bias=False).bfloat16()
    nn.init.zeros_(model.weight)
    muster.torch.train(
        model,
        [(torch.ones(1, 1).bfloat16(),)] * 601,
        loss=lambda model, batch: -model(batch[0]).sum(),
        optimizer=torch.optim.SGD(model.parameters(), lr=127 / 128),
        rounds=1,
        batch_size=1,
        aggregator=Clipped(10.0),
    )
    assert model.weight.item() == 127 / 128


@pytest.fixture(scope="module")
def pool():
    with listening("worker") as first, listening("worker") as second:
        with muster.Runtime(workers=[first.address, second.address]) as runtime:
            yield runtime


REPEATABLE = [
    {"aggregator": Mean(weighted=False)},
    {"aggregator": Median()},
    {"aggregator": Krum(1, selected=2)},
    {"aggregator": Clipped(0.5, quantile=0.5, inner=TopK(0.3, inner=Quantized(4)))},
    {"aggregator": Quantized(inner=TrimmedMean(0.2))},
    {"privacy": muster.privacy.Gaussian(clip=0.5, noise_multiplier=0.3, clip_quantile=0.5, seed=1)},
    {"privacy": muster.privacy.CorrelatedGaussian(clip=0.5, epsilon=50, rounds=4, seed=1)},
]


@pytest.mark.parametrize("options", REPEATABLE, ids=repr)
def test_one_hash_on_threads_on_a_pool_and_across_a_resume(options, pool, tmp_path):
    def hashes(rounds, **more):
        history = train(make_model().float(), clients, rounds, cohort=5, shuffle=True, **options, **more)
        return [report["weights_hash"] for report in history]

    clients = [(inputs.float(), labels) for inputs, labels in make_clients(10)]
    expected = hashes(4, runtime=muster.Runtime(threads=1))
    assert len(set(expected)) == 4
    assert hashes(2, runtime=muster.Runtime(threads=2), checkpoint=tmp_path) == expected[:2]
    assert hashes(4, runtime=pool, checkpoint=tmp_path) == expected


def attacked_accuracy(data, aggregator, attack):
    """The run that docs/reference/aggregators.md reports."""
    training, test = data
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(784, 10))
    clients = muster.data.partition(training, clients=100)
    options = {"cohort": 20, "batch_size": 50, "test": test, "metrics": {"accuracy": accuracy}, "eval_every": 0}
    return train(model, clients, 20, aggregator=aggregator, attack=attack, **options)[-1]["accuracy"]


def test_robust_aggregators_withstand_a_fifth_of_the_clients():
    data = muster.data.read()
    attack = muster.algorithms.Attack("signs", share=0.2, scale=10)
    clean = attacked_accuracy(data, Mean(), None)
    attacked = {one: attacked_accuracy(data, one, attack) for one in (Mean(), Median(), TrimmedMean(0.4), Krum())}
    print(clean, attacked)
    assert clean > 0.78
    assert attacked.pop(Mean()) < 0.3
    assert min(attacked.values()) > clean - 0.03
