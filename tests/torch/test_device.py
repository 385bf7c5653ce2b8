"""Rounds of PyTorch models on a device agree with the CPU's, and repeat their bits.

PoCL takes a quarter of a second to compile each kernel, so the models are small and all batches have one size.
"""

import copy
import dataclasses
import os

import pytest
import torch
import torch.nn.functional as F
from plain_pytorch import Case, trainable
from torch import nn
from zoo import CASES, adam, classify, images, momentum, tokens

import muster

DEVICE = os.environ.get("MUSTER_TEST_DEVICE", "opencl")
BATCH = 4


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.out = nn.Embedding(50, 6), nn.Linear(8, 50)
        self.lstm, self.gru = nn.LSTM(6, 8, batch_first=True), nn.GRU(8, 4, batch_first=True, bidirectional=True)

    def forward(self, x):
        return self.out(self.gru(self.lstm(self.embed(x))[0])[0])


def convolutional():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1),
        nn.Conv2d(8, 8, 3, 2, groups=8), nn.Hardswish(), nn.Conv2d(8, 8, 1, groups=2), nn.GroupNorm(2, 8),
        nn.AdaptiveAvgPool2d(2), nn.Dropout(0.25), nn.Flatten(), nn.Linear(32, 10),
    )  # fmt: skip


def linear():
    return nn.Sequential(nn.Flatten(), nn.Linear(12, 10))


MODELS = {
    "convolutional": Case(convolutional, images(14), classify, momentum),
    "recurrent": Case(Recurrent, tokens, classify),
    # A bias would have a gradient of zero, and Adam would magnify its rounding errors.
    "cox": dataclasses.replace(CASES["cox"], model=lambda: nn.Linear(5, 1, bias=False)),
    **{name: CASES[name] for name in ("llama_lora", "unet", "dlrm")},
}
QUICK = {"convolutional"}


@pytest.fixture(scope="module")
def runtime():
    with muster.Runtime(device=DEVICE) as opened:
        yield opened


def flat(tensors):
    return torch.cat([torch.zeros(0), *(tensor.detach().flatten().float() for tensor in tensors)])


def assert_agrees_and_repeats(case, runtime, **options):
    torch.manual_seed(0)
    start = case.model().train()
    clients, test = [case.examples(BATCH * batches) for batches in (2, 1, 3)], case.examples(BATCH)

    def train(**where):
        model = copy.deepcopy(start)
        optimizer = case.optimizer(trainable(model))
        common = {"loss": case.loss, "optimizer": optimizer, "batch_size": BATCH, "test": test}
        return model, muster.torch.train(model, clients, rounds=2, **common, **options, **where)[-1]

    (wanted, cpu_report), (got, report), (again, _) = train(), train(runtime=runtime), train(runtime=runtime)
    assert report["device_share"] == 1
    assert report["test_loss"] == pytest.approx(cpu_report["test_loss"], rel=1e-3)
    assert not torch.equal(flat(wanted.parameters()), flat(start.parameters()))
    for part in nn.Module.parameters, nn.Module.buffers:
        truth = flat(part(wanted))
        assert (flat(part(got)) - truth).norm() <= 1e-3 * (truth - flat(part(start))).norm()
        assert torch.equal(flat(part(got)), flat(part(again)))


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.quick] * (name in QUICK)) for name in MODELS])
def test_a_model(name, runtime):
    assert_agrees_and_repeats(MODELS[name], runtime)


@pytest.mark.parametrize(
    ("optimizer", "options"),
    [
        (adam, {"algorithm": muster.algorithms.FedProx(0.1)}),
        (lambda w: torch.optim.Adam(w, 0.01, amsgrad=True), {"clip_grad_norm": 0.5, "clip_grad_value": 0.1}),
        (lambda w: torch.optim.RMSprop(w, 0.01, momentum=0.5, centered=True), {}),
        (lambda w: torch.optim.Adagrad(w, 0.1, lr_decay=0.2), {}),
        (lambda w: torch.optim.SGD(w, 0.1), {"algorithm": muster.algorithms.Scaffold()}),
    ],
)
def test_an_optimizer_and_an_algorithm(optimizer, options, runtime):
    assert_agrees_and_repeats(Case(linear, images(2), classify, optimizer), runtime, **options)


def train_one_client(client, loss, runtime):
    model = linear()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    options = {"batch_size": BATCH, "shuffle": False, "runtime": runtime}
    muster.torch.train(model, [client], loss=loss, optimizer=optimizer, rounds=1, **options)


def test_a_label_out_of_range_in_a_later_batch_is_an_error(runtime):
    x, labels = images(2)(3 * BATCH)
    labels[-1] = 10
    with pytest.raises(muster.Error, match=r"label is outside the range \[0, 10\)"):
        train_one_client((x, labels), classify, runtime)


def test_an_op_that_devices_lack_is_named(runtime):
    def loss(model, batch):
        return F.softplus(model(batch[0])).lgamma().mean()

    with pytest.raises(muster.Error, match=r"(Lgamma|Digamma) node"):
        train_one_client(images(2)(BATCH), loss, runtime)
