"""Federated averaging in plain PyTorch, which is the oracle for `muster.torch`."""

import copy
import dataclasses
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map

import muster


def sgd(weights):
    return torch.optim.SGD(weights, lr=0.02)


@dataclasses.dataclass
class Case:
    model: Callable[[], torch.nn.Module]
    examples: Callable[[int], Any]  # Gives a tuple or a dict of tensors with that many rows.
    loss: Callable[[torch.nn.Module, Any], torch.Tensor]
    optimizer: Callable[[Any], torch.optim.Optimizer] = sgd
    sizes: tuple[int, ...] = (9, 6, 4)  # Of the clients. In batches of 4, their last have 1, 2 and 4 rows.


def trainable(model):
    return [weight for weight in model.parameters() if weight.requires_grad]


def rows_of(data):
    return len(tree_leaves(data)[0])


def federated_averaging(model, clients, loss, optimizer, *, rounds=2, batch_size=4, epochs=1, before_step=None):
    """Trains the model in place, on every client in each round, with the rows in their order."""
    for _ in range(rounds):
        start = model.state_dict()
        moves = {name: torch.zeros_like(value) for name, value in start.items() if value.is_floating_point()}
        counts = {name: value for name, value in start.items() if value.dtype == torch.int64}
        for data in clients:
            local = copy.deepcopy(model)
            steps = optimizer(trainable(local))
            for first in list(range(0, rows_of(data), batch_size)) * epochs:
                steps.zero_grad()
                loss(
                    local, tree_map(lambda column, first=first: column[first : first + batch_size].clone(), data)
                ).backward()
                if before_step:
                    before_step(local)
                steps.step()
            end = local.state_dict()
            counts = {name: torch.maximum(count, end[name]) for name, count in counts.items()}
            for name in moves:
                moves[name] += rows_of(data) * (end[name] - start[name]).nan_to_num()  # A mask may hold infinities.
        rows = sum(map(rows_of, clients))
        means = {name: start[name] + move / rows for name, move in moves.items()}
        model.load_state_dict(means | counts, strict=False)


def _flat(tensors):
    parts = [tensor.detach().double().flatten().nan_to_num(0, 0, 0) for tensor in tensors if tensor.is_floating_point()]
    return torch.cat([torch.zeros(0), *parts])


def assert_trains_as_pytorch(case, *, clients=None, before_step=None, epochs=1, **options):
    """Against PyTorch in float64, Muster's update may be off by 0.1%, or by ten times what PyTorch's float32 is."""
    torch.manual_seed(0)
    start = case.model().train()
    clients = clients or [case.examples(size) for size in case.sizes]
    exact, single, ours = copy.deepcopy(start).double(), copy.deepcopy(start), copy.deepcopy(start)
    wide = tree_map(lambda column: column.double() if column.is_floating_point() else column, clients)
    for model, data in (exact, wide), (single, clients):
        federated_averaging(model, data, case.loss, case.optimizer, before_step=before_step, epochs=epochs)
    optimizer = case.optimizer(trainable(ours))
    muster.torch.train(
        ours,
        clients,
        loss=case.loss,
        optimizer=optimizer,
        rounds=2,
        batch_size=4,
        epochs=epochs,
        shuffle=False,
        **options,
    )

    assert not torch.equal(_flat(exact.parameters()), _flat(start.parameters()))
    # Apart, or running statistics would hide wrong gradients.
    for part in torch.nn.Module.parameters, torch.nn.Module.buffers:
        truth = _flat(part(exact))
        assert not any(tensor.isnan().any() for tensor in part(ours))
        error, usual = ((_flat(part(model)) - truth).norm() for model in (ours, single))
        assert error <= max(1e-3 * (truth - _flat(part(start))).norm(), 10 * usual), part.__name__
