"""Private training of a PyTorch model."""

import math

import pytest
import torch
from federation import BATCH, clip, loss, make_clients, make_model, reference, train, vector_of
from manual import run_block
from torch import nn

import muster
from muster.privacy import Gaussian


@pytest.mark.quick
def test_without_noise_a_round_is_the_plain_mean_of_clipped_updates():
    model, clients = make_model(), make_clients()
    train(model, clients, 3, privacy=Gaussian(clip=0.5, noise_multiplier=0))
    expected = reference(clients, 3, lambda updates, weights: clip(updates, 0.5).mean(0))
    torch.testing.assert_close(vector_of(model), expected, rtol=0, atol=1e-10)
    assert model[1].num_batches_tracked == 0


@pytest.mark.parametrize("scale", [1, 1e6, math.nan])
def test_one_client_moves_the_sum_by_at_most_the_clip(scale):
    def noisy_sum(last):
        model = make_model()
        train(model, [*clients, last], 1, privacy=Gaussian(clip=0.01, noise_multiplier=0.1, seed=3))
        return (vector_of(model) - vector_of(make_model())) * (len(clients) + 1)

    *clients, (inputs, labels) = make_clients()
    # Large inputs move the normalisation's buffers far more than they move any weight.
    moved = (noisy_sum((inputs * scale, labels)) - noisy_sum((inputs[:0], labels[:0]))).norm()
    assert moved <= 0.01
    assert moved == pytest.approx(0 if math.isnan(scale) else 0.01, rel=1e-6)


def test_the_model_gets_normal_noise_of_the_stated_size():
    model = nn.Linear(500, 200, bias=False)
    start = vector_of(model)
    muster.torch.train(
        model,
        [(torch.zeros(1, 500),)] * 10,
        loss=lambda model, batch: model(batch[0]).sum(),
        optimizer=torch.optim.SGD(model.parameters(), lr=1),
        rounds=4,
        cohort=0.25,
        batch_size=1,
        privacy=Gaussian(clip=3, noise_multiplier=0.7, seed=0),
    )
    noise = (vector_of(model) - start).double() / (math.sqrt(4) * 3 * 0.7 / 2.5)
    # Kolmogorov and Smirnov's statistic, at a level of 0.1%.
    distance = (torch.special.ndtr(noise.sort().values) - torch.linspace(0, 1, len(noise))).abs().max()
    assert distance < 1.95 / math.sqrt(len(noise))


def test_reports_tell_nothing_of_the_clients_and_the_seed_does_not_repeat_the_noise():
    def history():
        privacy = Gaussian(clip=1, noise_multiplier=5, delta=1e-6)
        return train(make_model(), clients, 3, cohort=0.3, privacy=privacy, seed=1, dropout_rate=0.1, test=clients[0])

    clients = make_clients()
    first = history()
    for report in first:
        public = {"round", "seconds", "device", "weights_hash", "test_loss", "epsilon", "delta", "noise_multiplier"}
        assert set(report) == public
        spent = muster.privacy.epsilon(noise_multiplier=5, rate=0.3, rounds=report["round"], delta=1e-6)
        assert report["epsilon"] == pytest.approx(spent)
        # This much noise would make some of the normalisation's variances negative.
        assert math.isfinite(report["test_loss"])
    assert first[0]["weights_hash"] != history()[0]["weights_hash"]


def test_a_loop_of_ones_own_needs_the_rounds_and_ends_with_the_budget():
    def trainer(**more):
        model = make_model()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        privacy = Gaussian(clip=1, epsilon=2, **more)
        return muster.torch.Trainer(
            model, make_clients(), loss=loss, optimizer=optimizer, batch_size=BATCH, cohort=2, privacy=privacy
        )

    with pytest.raises(muster.Error, match="needs the number of rounds"):
        trainer()
    planned = trainer(rounds=2)
    assert planned.step()["epsilon"] < planned.step()["epsilon"] <= 2
    with pytest.raises(muster.Error, match="budget"):
        planned.step()


def test_the_manual(capsys):
    model = make_model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    clients = [(inputs[:4], labels[:4]) for inputs, labels in make_clients(20)]
    names = {"muster": muster, "model": model, "clients": clients, "loss": loss, "optimizer": optimizer}
    assert len(run_block("docs/guides/privacy.md", 1, **names)["history"]) == 30
    assert 3.99 < float(capsys.readouterr().out.split()[0]) <= 4
    assert 1 < run_block("docs/guides/privacy.md", 2, **names)["spent"] < 2
    correlated = run_block("docs/guides/privacy.md", 3, **names)["privacy"]
    assert 3.99 < train(model, clients, 20, cohort=2, privacy=correlated)[-1]["epsilon"] <= 4
    assert run_block("docs/reference/aggregators.md", 1, **names)["history"][-1]["clip"] == 2
