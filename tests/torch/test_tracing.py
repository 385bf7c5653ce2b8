"""Code that a trace cannot simply record either gives PyTorch's result, or is refused at the user's line."""

import itertools
import random

import numpy as np
import pytest
import torch
from plain_pytorch import Case, assert_trains_as_pytorch, sgd
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import muster
from muster.torch import _lowering

pytestmark = pytest.mark.quick


class Net(nn.Module):
    """Its hidden layer passes through `middle(net, hidden)`."""

    def __init__(self, middle):
        super().__init__()
        self.first, self.extra, self.last = nn.Linear(4, 6), nn.Linear(6, 6), nn.Linear(6, 3)
        self.norm, self.averaging = nn.BatchNorm1d(6), nn.BatchNorm1d(6, momentum=None)
        self.register_buffer("mean", torch.zeros(6))
        self.register_buffer("switch", torch.tensor(True))
        self.middle, self.calls, self.memory = middle, 0, torch.zeros(6)

    def forward(self, x):
        return self.last(self.middle(self, self.first(x)))


def examples(rows):
    return torch.randn(rows, 4), torch.randint(3, (rows,))


def classify(model, batch):
    return F.cross_entropy(model(batch[0]), batch[1])


def adam(weights):
    return torch.optim.AdamW(weights, lr=0.01, eps=1e-4, weight_decay=0.5)


def train(model, loss=classify, **options):
    torch.manual_seed(0)
    clients = [examples(8), examples(6)]
    return muster.torch.train(
        model, clients, loss=loss, optimizer=sgd(model.parameters()), rounds=1, batch_size=4, **options
    )


def writes_through_views(net, x):
    x = x.clone()
    x[:, ::2] *= 2
    x.T[1].add_(x[:, 0])
    return x.relu_()


def replaces_a_buffer(net, x):
    net.mean = 0.9 * net.mean + 0.1 * x.detach().mean(0)
    return x - net.mean


def writes_to_data(net, x):
    net.mean.data.mul_(0.5).add_(x.data.mean(0))
    return x - net.mean


def checks_its_data(net, x):
    assert not x.isnan().any()
    if (x > 1e6).any():
        raise ValueError("too large")
    return x


def counts_its_calls(net, x):
    net.calls += 1
    net.memory = x.detach()
    return x


def caches_a_table(net, x):
    if not hasattr(net, "table"):
        net.table = torch.arange(6).cos()
    return x * net.table


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.view_as(x)

    @staticmethod
    def backward(context, gradient):
        return -0.5 * gradient


FOLLOWED = {
    "views": writes_through_views,
    "replaced buffer": replaces_a_buffer,
    "data": writes_to_data,
    "assertions": checks_its_data,
    "cache": caches_a_table,
    "counter": counts_its_calls,
    "own gradient": lambda net, x: Reversed.apply(x),
    "len": lambda net, x: x.view(len(x), -1) / len(x),
    "one row apart": lambda net, x: x if len(x) == 1 else net.norm(x),
    "threshold": lambda net, x: net.extra(x) if x.shape[0] > 2 else x,
    "loop over rows": lambda net, x: torch.stack([row * (index + 1) for index, row in enumerate(x)]),
    "constant branch": lambda net, x: 2 * x if net.switch and torch.ones(3).sum() > 2 else x,
    "layer drop": lambda net, x: x if torch.rand([]) < 0.0 else net.extra(x),
    "item": lambda net, x: x / x.abs().max().item(),
    "mask": lambda net, x: x + x[x > 0].sum() / 10,
    "count": lambda net, x: x + x[x > 1].sum() / max(len(x[x > 1]), 1),
    "plain average": lambda net, x: net.averaging(x[:, :, None] * torch.arange(3)).sum(2),
    "checkpointing": lambda net, x: checkpoint(net.extra, x, use_reentrant=False),
}


@pytest.mark.parametrize("name", FOLLOWED)
def test_code_that_a_trace_follows(name):
    assert_trains_as_pytorch(Case(lambda: Net(FOLLOWED[name]), examples, classify, adam))


def branches(net, x):
    if x[0, 0] > 0:
        return net.extra(x)
    return x


def warms_up(net, x):
    net.calls += 1
    return x if net.calls < 1000 else 2 * x


def skips_every_tenth(net, x):
    net.calls += 1
    return x.detach() if net.calls % 10 == 0 else x


STEPS = 0


def anneals(net, x):
    global STEPS
    STEPS += 1
    return x * (1 + STEPS / 1e5)


def keeps_its_first_batch(net, x):
    if not hasattr(net, "centre"):
        net.centre = x.detach().mean(0)
    return x - net.centre


def remembers(net, x):
    net.memory = net.memory + x.detach().mean(0)
    return x + net.memory


def reseeds(net, x):
    return x + torch.randn(6, generator=torch.Generator().manual_seed(0))


def uses_numpy(net, x):
    return x + torch.from_numpy(np.sort(x.detach().numpy()))


def draws_in_python(net, x):
    x = x + 1
    return -x if random.random() < 1e-9 else x


COUNTER = itertools.count(1)

REFUSED = {
    "branch": (branches, "branches on the value of a tensor.*test_tracing.py.*if x\\[0, 0\\] > 0.*torch.where"),
    "number": (lambda net, x: x * (2 if float(x.detach().sum()) > 0 else 1), "needs the value of a tensor.*float\\(x"),
    "numpy": (uses_numpy, "hands a tensor to NumPy.*np.sort"),
    "warm-up": (warms_up, "does not match PyTorch's.*attribute calls"),
    "every tenth": (skips_every_tenth, "does not match PyTorch's.*attribute calls"),
    "annealing": (anneals, "does not match PyTorch's.*variable or attribute STEPS"),
    "first batch": (keeps_its_first_batch, "sets its attribute centre at its first call"),
    "memory": (remembers, "does not match PyTorch's.*attribute memory.*buffer"),
    "global state": (lambda net, x: x * next(COUNTER), "does not match PyTorch's.*def classify"),
    "python draw": (draws_in_python, "Python's or NumPy's generator.*random.random\\(\\).*torch.rand"),
    "reseeding": (reseeds, "repeats its random draws.*manual_seed"),
    "dropout recomputed": (
        lambda net, x: checkpoint(lambda y: F.dropout(y) * y, x, use_reentrant=False),
        "repeats its random draws",
    ),
    "op": (lambda net, x: x * torch.linalg.eigvals(net.extra.weight).abs(), "cannot run aten.*eig.*eigvals"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_code_that_is_refused(name):
    middle, message = REFUSED[name]
    model = Net(middle)
    with pytest.raises(muster.torch.TraceError, match=f"(?s){message}.*eager=True"):
        train(model)
    assert model.calls == 0
    assert torch.equal(model.memory, torch.zeros(6))


@pytest.mark.parametrize("middle", [branches, uses_numpy, replaces_a_buffer])
def test_eager_lets_pytorch_run_the_steps(middle):
    assert_trains_as_pytorch(Case(lambda: Net(middle), examples, classify, adam), eager=True)


def test_eager_draws_follow_the_seed():
    def run(seed):
        torch.manual_seed(0)
        return train(
            Net(lambda net, x: F.dropout(x, training=net.training)),
            eager=True,
            seed=seed,
            shuffle=False,
            test=examples(5),
        )[0]

    assert run(1)["weights_hash"] == run(1)["weights_hash"] != run(2)["weights_hash"]
    assert run(1)["test_loss"] == run(1)["test_loss"]


def test_a_wrong_rule_is_caught(monkeypatch):
    right = _lowering.decomposition_of
    monkeypatch.setattr(
        _lowering,
        "decomposition_of",
        lambda op: (lambda x: 1.01 * x.sin()) if op is torch.ops.aten.cos.default else right(op),
    )
    with pytest.raises(muster.torch.TraceError, match="the gradient of first.weight is off"):
        train(Net(lambda net, x: x.sin()))


def test_a_failed_assertion_stops_the_round():
    model = Net(checks_its_data)
    clients = [examples(8), (torch.full((4, 4), 1e9), examples(4)[1])]
    with pytest.raises(muster.Error, match="the model's own check failed.*test_tracing.py"):
        muster.torch.train(model, clients, loss=classify, optimizer=sgd(model.parameters()), rounds=1, batch_size=4)


@pytest.mark.parametrize("eager", [False, True])
def test_a_hook_on_a_gradient_runs(eager):
    model = nn.Linear(4, 3)
    before = model.weight.detach().clone()
    model.weight.register_hook(torch.ones_like)
    train(model, eager=eager)
    torch.testing.assert_close(model.weight.detach(), before - 2 * 0.02)


def test_parameters_that_share_memory_are_refused():
    model = nn.Sequential(nn.Linear(4, 3), nn.Linear(3, 4))
    model[1].weight = nn.Parameter(model[0].weight.t())
    with pytest.raises(ValueError, match="shares its memory"):
        train(model)


def test_a_test_batch_of_one_row_takes_its_own_branch():
    model, test = Net(FOLLOWED["one row apart"]), examples(5)
    (report,) = train(model, test=test)
    model.eval()
    losses = [classify(model, [column[rows] for column in test]).item() for rows in (slice(4), slice(4, 5))]
    assert report["test_loss"] == pytest.approx((4 * losses[0] + losses[1]) / 5, rel=1e-5)


@pytest.mark.parametrize("eager", [False, True])
def test_a_loss_may_reach_the_weights_through_a_closure(eager):
    model = nn.Linear(4, 3)
    weight, before = model.weight, model.weight.detach().clone()
    train(model, loss=lambda model, batch: weight.square().sum() / 2, eager=eager)
    torch.testing.assert_close(model.weight.detach(), before * 0.98**2)


def test_layers_in_eval_mode_and_frozen_weights_stay_as_they_are():
    model = Net(lambda net, x: net.norm(x))
    model.norm.eval()
    model.first.requires_grad_(False)
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    train(model)
    changed = [name for name, tensor in model.state_dict().items() if not torch.equal(tensor, before[name])]
    assert changed == ["last.weight", "last.bias", "norm.weight", "norm.bias"]

    model.eval()
    train(model)
    assert model.norm.num_batches_tracked == 2
    assert not model.training


def test_clients_may_differ_in_the_length_of_their_sequences():
    def loss(model, batch):
        return F.cross_entropy(model(batch[0]).cumsum(1).mean(1), batch[1])

    clients = [
        (torch.randn(rows, length, 4), torch.randint(3, (rows,))) for rows, length in ((9, 5), (6, 3), (5, 1), (5, 7))
    ]
    assert_trains_as_pytorch(Case(lambda: nn.Linear(4, 3), None, loss), clients=clients)


def test_a_batch_that_pytorch_refuses_is_named_before_training():
    model = Net(lambda net, x: net.norm(x))
    with pytest.raises(ValueError, match=r"batch of client 1 \(float32\[1, 4\].*more than 1 value per channel"):
        muster.torch.train(
            model, [examples(8), examples(5)], loss=classify, optimizer=sgd(model.parameters()), rounds=1, batch_size=4
        )


class Noisy(nn.Module):
    """One step of SGD at the rate 1 leaves the negated draw in its weight."""

    def __init__(self, draw):
        super().__init__()
        self.weight, self.draw = nn.Parameter(torch.zeros(20_000)), draw

    def forward(self, _):
        return (self.weight * self.draw(torch.ones(20_000))).sum()


DRAWS = {
    "dropout": lambda x: F.dropout(x, 0.3),
    "channel dropout": lambda x: F.dropout1d(x.view(1, -1, 1), 0.3).flatten(),
    "alpha dropout": lambda x: F.alpha_dropout(x, 0.3, training=True),
    "bernoulli": lambda x: torch.bernoulli(0.2 * x) + x.clone().bernoulli_(0.6),
    "uniform": lambda x: x.uniform_(-1, 3) + torch.rand_like(x),
    "normal": lambda x: torch.normal(x, 2.0) + x.clone().normal_(1, 3) + torch.randn_like(x),
    "log normal": lambda x: x.log_normal_(0, 0.3),
    "exponential": lambda x: x.exponential_(2),
    "geometric": lambda x: x.geometric_(0.3),
    "cauchy": lambda x: x.cauchy_(1, 2).atan(),
    "integers": lambda x: torch.randint(3, 9, x.shape) + x.random_(4),
    "permutation": lambda x: (torch.randperm(len(x)) - torch.arange(len(x))).abs() / len(x),
    "with replacement": lambda x: torch.multinomial(torch.tensor([1.0, 0.0, 3.0]), len(x), replacement=True),
    "without replacement": lambda x: torch.multinomial(x[:, None] * torch.tensor([1.0, 2.0, 5.0]), 2)[:, 1],
    "gamma": lambda x: torch.distributions.Gamma(2.5 * x, 2).sample(),
    "beta": lambda x: torch.distributions.Beta(0.2 * x, 0.4).sample(),
    "rrelu": lambda x: F.rrelu(-x, training=True),
    "gumbel": lambda x: F.gumbel_softmax(torch.stack([x, 0 * x], 1), hard=True)[:, 0],
}


@pytest.mark.parametrize("name", DRAWS)
def test_draws_have_pytorchs_distributions_and_are_new_in_each_round(name):
    torch.manual_seed(0)
    model, truth = Noisy(DRAWS[name]), DRAWS[name](torch.ones(20_000)).float()
    optimizer = torch.optim.SGD(model.parameters(), 1.0)
    trainer = muster.torch.Trainer(
        model, [torch.zeros(1)], loss=lambda model, batch: model(batch), optimizer=optimizer, batch_size=1
    )
    trainer.step()
    first = -model.weight.detach().clone()
    trainer.step()
    second = -model.weight.detach() - first

    assert first.mean().item() == pytest.approx(truth.mean().item(), abs=0.05 * truth.std().item())
    assert first.std().item() == pytest.approx(truth.std().item(), rel=0.06)
    assert not torch.allclose(first, second)
