"""The optimisers against torch.optim, and the algorithms against their papers' formulas, in float64."""

import ast
import runpy

import numpy as np
import pytest
import torch
from manual import ROOT, run_block
from small_model import first_tensors, hashes, make_clients, make_model, make_trainer, sgd, tensors_of

import muster
from muster import _training, algorithms, ops

CLIENTS = make_clients(dtype="float64")
COHORTS = [[0, 1, 2, 3, 4], [0, 2], [1, 2, 3], [0, 3, 4]]
FIRST, _, FROZEN = ({name: torch.tensor(x) for name, x in part.items()} for part in first_tensors("float64"))
NAMES = list(FIRST)
RATE, EPOCHS, BATCH = 0.05, 2, 4


def flat(tensors):
    return torch.cat([torch.as_tensor(tensors[name]).flatten() for name in NAMES])


def unflat(vector):
    parts = vector.split([x.numel() for x in FIRST.values()])
    return {name: part.reshape(FIRST[name].shape) for name, part in zip(NAMES, parts, strict=True)}


def train_client(start, client, make_optimizer=None, *, penalty=None, before_step=None, shift=None):
    """Gives the weights after a client's epochs, and its number of steps."""
    w = {name: x.clone().requires_grad_() for name, x in unflat(start).items()}
    optimizer = make_optimizer(w) if make_optimizer else torch.optim.SGD(w.values(), RATE)
    batches = list(zip(*(torch.tensor(column).split(BATCH) for column in CLIENTS[client]), strict=True)) * EPOCHS
    for x, y in batches:
        optimizer.zero_grad()
        hidden = torch.tanh((x * FROZEN["scale"]) @ w["body.weight"] + w["body.bias"])
        loss = (hidden @ w["head.weight"] - y).square().mean()
        (loss + penalty(flat(w)) if penalty else loss).backward()
        if before_step:
            before_step(w, x)
        optimizer.step()
        for name, part in unflat(shift).items() if shift is not None else ():
            w[name].data += part
    return flat(w).detach(), len(batches)


def rows(client):
    return len(CLIENTS[client][0])


def weighted_mean(cohort, value_of):
    return sum(rows(client) * value_of(client) for client in cohort) / sum(map(rows, cohort))


def mean_update(x, cohort, **options):
    return weighted_mean(cohort, lambda client: train_client(x, client, **options)[0] - x)


def trainer_for(model=None, **options):
    options = {"optimizer": sgd(RATE), "epochs": EPOCHS, "batch_size": BATCH, "shuffle": False, **options}
    return make_trainer(model or make_model("float64"), CLIENTS, **options)


def check(trainer, next_weights):
    x = flat(FIRST)
    for cohort in COHORTS:
        trainer.step(cohort)
        x = next_weights(x, cohort)
        torch.testing.assert_close(flat(tensors_of(trainer)), x, rtol=1e-9, atol=1e-11)


OPTIMIZERS = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.8, "nesterov": True, "maximize": True, "lr": 0.001}),
    ("Adam", {}),
    ("Adam", {"betas": (0.5, 0.6), "eps": 0.01, "weight_decay": 0.1, "amsgrad": True, "maximize": True}),
    ("Adam", {"weight_decay": 0.3, "decoupled_weight_decay": True, "lr": 0.02}),
    ("AdamW", {}),
    ("AdamW", {"lr": 0.03, "weight_decay": 0.2, "amsgrad": True, "betas": (0.0, 0.5)}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.8, "eps": 0.01, "momentum": 0.5, "centered": True, "weight_decay": 0.1, "maximize": True}),
    ("Adagrad", {}),
    (
        "Adagrad",
        {"lr_decay": 0.2, "initial_accumulator_value": 0.5, "weight_decay": 0.1, "eps": 0.01, "maximize": True},
    ),
]


@pytest.mark.parametrize(("kind", "settings"), OPTIMIZERS)
def test_an_optimizer_is_pytorchs(kind, settings):
    def make(w):
        return getattr(torch.optim, kind)(w.values(), **settings)

    trainer = trainer_for(optimizer=_training.Optimizer(kind, [settings]))
    check(trainer, lambda x, cohort: x + mean_update(x, cohort, make_optimizer=make))


def test_groups_and_clipping():
    groups = [{"params": ["body.weight"], "lr": 0.1, "momentum": 0.5}, {"params": ["head.weight"], "weight_decay": 1}]

    def make(w):
        return torch.optim.SGD([{**group, "params": [w[name] for name in group["params"]]} for group in groups])

    def clip(w, _):
        torch.nn.utils.clip_grad_norm_(w.values(), 1.5)
        torch.nn.utils.clip_grad_value_(w.values(), 0.4)
        w["body.bias"].grad = None  # No optimiser zeroes it.

    trainer = trainer_for(optimizer=_training.Optimizer("sgd", groups), clip_grad_norm=1.5, clip_grad_value=0.4)
    check(trainer, lambda x, cohort: x + mean_update(x, cohort, make_optimizer=make, before_step=clip))
    assert np.array_equal(tensors_of(trainer)["body.bias"], FIRST["body.bias"])


def test_a_weight_without_a_gradient_is_skipped():
    def forget_head(w, x):
        if x.sum() <= 0:
            w["head.weight"].grad = None

    options = {"make_optimizer": lambda w: torch.optim.AdamW(w.values(), 0.05), "before_step": forget_head}
    model = make_model("float64", head_used=lambda x: ops.sum(x) > 0)
    trainer = trainer_for(model, optimizer=_training.Optimizer("adamw", [{"lr": 0.05}]))
    check(trainer, lambda x, cohort: x + mean_update(x, cohort, **options))


def test_a_schedule():
    factors = iter([1, 0.5, 0.25, 0.125])

    def next_weights(x, cohort):
        rate = RATE * next(factors)
        return x + mean_update(x, cohort, make_optimizer=lambda w: torch.optim.SGD(w.values(), rate))

    check(trainer_for(schedule="exponential:0.5"), next_weights)


def test_fedavg_with_a_server_rate_and_clients_alike():
    def next_weights(x, cohort):
        return x + 0.7 * sum(train_client(x, client)[0] - x for client in cohort) / len(cohort)

    check(trainer_for(algorithm=algorithms.FedAvg(0.7, weighted=False)), next_weights)


def test_fedprox():
    def next_weights(x, cohort):
        return x + mean_update(x, cohort, penalty=lambda w: 0.8 / 2 * (w - x).square().sum())

    check(trainer_for(algorithm=algorithms.FedProx(0.8)), next_weights)


def test_fedavgm():
    velocity = torch.zeros_like(flat(FIRST))

    def next_weights(x, cohort):
        return x + velocity.mul_(0.9).add_(mean_update(x, cohort))

    check(trainer_for(algorithm=algorithms.FedAvgM()), next_weights)


@pytest.mark.parametrize(
    ("algorithm", "beta1", "next_v"),
    [
        (algorithms.FedAdam(bias_correction=False), 0.9, lambda v, d: 0.99 * v + 0.01 * d**2),
        (algorithms.FedYogi(), 0.9, lambda v, d: v - 0.01 * d**2 * torch.sign(v - d**2)),
        (algorithms.FedAdagrad(), 0, lambda v, d: v + d**2),
    ],
)
def test_the_adaptive_algorithms(algorithm, beta1, next_v):
    m, v = 0, 1e-3**2

    def next_weights(x, cohort):
        nonlocal m, v
        update = mean_update(x, cohort)
        m, v = beta1 * m + (1 - beta1) * update, next_v(v, update)
        return x + 0.01 * m / (v.sqrt() + 1e-3)

    check(trainer_for(algorithm=algorithm), next_weights)


@pytest.mark.parametrize("momentum", [0, 0.9])
def test_scaffold(momentum):
    own = [torch.zeros_like(flat(FIRST)) for _ in CLIENTS]

    def next_weights(x, cohort):
        c, ends = sum(own) / len(own), []
        for i in cohort:
            y, steps = train_client(
                x, i, lambda w: torch.optim.SGD(w.values(), RATE, momentum), shift=RATE * (own[i] - c)
            )
            own[i] = own[i] - c + (x - y) / (steps * RATE)
            ends.append(y)
        return sum(ends) / len(ends)

    check(trainer_for(algorithm=algorithms.Scaffold(), optimizer=sgd(RATE, momentum=momentum)), next_weights)


@pytest.mark.parametrize(
    "settings", [{}, {"momentum": 0.9}, {"momentum": 0.5, "nesterov": True}, {"momentum": 0.5, "dampening": 0.3}]
)
def test_fednova(settings):
    def norm(steps):
        """The sum of the gradients' coefficients, which is how far gradients of 1 move a weight at a rate of 1."""
        weight = torch.zeros((), dtype=torch.float64)
        optimizer = torch.optim.SGD([weight], 1, **settings)
        for _ in range(steps):
            weight.grad = torch.ones_like(weight)
            optimizer.step()
        return -weight

    def next_weights(x, cohort):
        ends = {i: train_client(x, i, lambda w: torch.optim.SGD(w.values(), RATE, **settings)) for i in cohort}
        direction = weighted_mean(cohort, lambda i: (ends[i][0] - x) / norm(ends[i][1]))
        return x + weighted_mean(cohort, lambda i: norm(ends[i][1])) * direction

    check(trainer_for(algorithm=algorithms.FedNova(), optimizer=sgd(RATE, **settings)), next_weights)


def test_fedbuff():
    # All the clients train at once, so nothing is drawn: one that has arrived starts again after the server's step.
    speeds = [1.0, 1.3, 5.0, 0.3, 0.9]
    trainer = trainer_for(algorithm=algorithms.FedBuff(2, speeds=speeds))
    versions, jobs, now, idle = [flat(FIRST)], [], 0.0, range(5)
    for step in range(8):
        jobs = sorted(jobs + [(now + rows(i) * EPOCHS / speeds[i], i, step) for i in idle])
        arrived, jobs = jobs[:2], jobs[2:]
        now, idle = arrived[-1][0], [i for _, i, _ in arrived]
        updates = [(train_client(versions[t], i)[0] - versions[t]) / (1 + step - t) ** 0.5 for _, i, t in arrived]
        versions.append(versions[-1] + sum(updates) / 2)
        summary = trainer.step()
        assert summary["clock"] == pytest.approx(now)
        assert summary["staleness"] == sum(step - t for *_, t in arrived) / 2
        torch.testing.assert_close(flat(tensors_of(trainer)), versions[-1], rtol=1e-9, atol=1e-11)
    assert max(summary["staleness"] for summary in trainer.history) >= 2


def test_fedper():
    heads = [FIRST["head.weight"] for _ in CLIENTS]

    def next_weights(x, cohort):
        ends = {i: unflat(train_client(flat({**unflat(x), "head.weight": heads[i]}), i)[0]) for i in cohort}
        for i in cohort:
            heads[i] = ends[i]["head.weight"]
        return weighted_mean(cohort, lambda i: flat({**ends[i], "head.weight": FIRST["head.weight"]}))

    trainer = trainer_for(algorithm=algorithms.FedAvg(local="head"))
    check(trainer, next_weights)
    for client, head in enumerate(heads):
        np.testing.assert_allclose(tensors_of(trainer, client)["head.weight"], head, rtol=1e-9)


def test_flipping_signs():
    def next_weights(x, cohort):
        return x + weighted_mean(cohort, lambda i: (train_client(x, i)[0] - x) * (-3 if i in (0, 3) else 1))

    check(trainer_for(attack=algorithms.Attack("signs", clients=[0, 3], scale=3)), next_weights)


def test_the_scaffold_example_is_short_learns_and_is_the_built_in_one(capsys):
    path = ROOT / "examples/scaffold.py"
    assert len(path.read_text().splitlines()) < 40
    example = runpy.run_path(str(path))
    assert ast.literal_eval(capsys.readouterr().out)["test_loss"] < 1
    own, built_in = (trainer_for(algorithm=a, cohort=3).run(4) for a in (example["Scaffold"](), algorithms.Scaffold()))
    assert hashes(own) == hashes(built_in)


def test_the_manual():
    def run(block, **names):
        torch.manual_seed(0)
        model = torch.nn.Linear(3, 1, dtype=torch.float64)
        names = {"muster": muster, "model": model, "clients": list(map(tuple, CLIENTS)), **names}
        names["loss"] = lambda model, batch: (model(batch[0]) - batch[1]).square().mean()
        return run_block(
            "docs/reference/algorithms.md", block, optimizer=torch.optim.SGD(model.parameters(), 0.02), **names
        )

    assert len(run(1)["history"]) == 20
    assert {"absent", "rate_factor", "client_loss_std"} <= set(run(3)["history"][-1])

    def next_weights(x, cohort):
        return x + 0.01 * sum((train_client(x, client)[0] - x).sign() for client in cohort).sign()

    check(trainer_for(algorithm=run(2)["MajorityVote"]()), next_weights)
