"""A small federation of unequal clients, and its rounds written in plain PyTorch."""

import copy

import torch
import torch.nn.functional as F
from torch import nn

import muster

RATE, BATCH = 0.1, 4


def make_model():
    """It has floating buffers and an integer one. In float64, rounding cannot decide a ranking."""
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(5, 6, bias=False), nn.BatchNorm1d(6), nn.Tanh(), nn.Linear(6, 3)).double()


def make_clients(count=7):
    generator = torch.Generator().manual_seed(1)
    sizes = [BATCH * (1 + client % 4) for client in range(count)]
    return [
        (
            torch.randn(rows, 5, generator=generator).double() + client % 3,
            torch.randint(3, (rows,), generator=generator),
        )
        for client, rows in enumerate(sizes)
    ]


def loss(model, batch):
    return F.cross_entropy(model(batch[0]), batch[1])


def accuracy(model, batch):
    return (model(batch[0]).argmax(1) == batch[1]).float().mean()


def train(model, clients, rounds, **options):
    optimizer = torch.optim.SGD(model.parameters(), lr=RATE)
    options = {"batch_size": BATCH, "shuffle": False, **options}
    return muster.torch.train(model, clients, loss=loss, optimizer=optimizer, rounds=rounds, **options)


def floating(model):
    return [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]


def vector_of(model):
    return torch.cat([tensor.flatten() for tensor in floating(model)])


def update_of(model, client):
    local = copy.deepcopy(model)
    optimizer = torch.optim.SGD(local.parameters(), lr=RATE)
    for batch in zip(client[0].split(BATCH), client[1].split(BATCH), strict=True):
        optimizer.zero_grad()
        loss(local, batch).backward()
        optimizer.step()
    return vector_of(local) - vector_of(model)


def reference(clients, rounds, combine):
    """The model's vector after some rounds. `combine(updates, weights)` gets a row and a weight for each client."""
    model = make_model()
    weights = torch.tensor([len(client[0]) for client in clients]).double()
    for _ in range(rounds):
        update = combine(torch.stack([update_of(model, client) for client in clients]), weights)
        tensors = floating(model)
        for tensor, part in zip(tensors, update.split([tensor.numel() for tensor in tensors]), strict=True):
            tensor += part.view_as(tensor)
    return vector_of(model)


def clip(updates, bound):
    return updates * (bound / updates.norm(dim=1, keepdim=True)).clamp(max=1)
