#!/usr/bin/env python3
"""Repeats NIID-Bench (Li et al., 2022) on Fashion-MNIST, in the setting of Flower's rerun of it."""

import argparse
from pathlib import Path
from typing import Any, NamedTuple

import torch
from tables import markdown, publish
from torch import nn
from torch.nn import functional as F

import muster


class Experiment(NamedTuple):
    name: str
    partition: str
    algorithm: muster.algorithms.Algorithm
    published: float  # Flower's accuracy, in percent.


EXPERIMENTS = [
    Experiment("FedAvg", "iid", muster.algorithms.FedAvg(), 89.23),
    Experiment("FedAvg", "dirichlet:0.5", muster.algorithms.FedAvg(), 88.09),
    # The benchmark weighs clients by their examples, which SCAFFOLD's own paper does not.
    Experiment("SCAFFOLD", "dirichlet:0.5", muster.algorithms.Scaffold(weighted=True), 88.44),
    Experiment("FedProx", "dirichlet:0.5", muster.algorithms.FedProx(mu=0.01), 88.15),
    Experiment("FedNova", "dirichlet:0.5", muster.algorithms.FedNova(), 88.22),
]


def lenet() -> Any:
    first = nn.Conv2d(1, 6, 5), nn.ReLU(), nn.MaxPool2d(2)
    second = nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2)
    hidden = nn.Linear(256, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU()
    return nn.Sequential(*first, *second, nn.Flatten(), *hidden, nn.Linear(84, 10))


def best_accuracy(experiment: Experiment, train: Any, test: Any, rounds: int, folder: Path | None) -> float:
    torch.manual_seed(0)
    model = lenet()
    history = muster.torch.train(
        model,
        muster.data.partition(train, clients=10, scheme=experiment.partition),
        loss=lambda model, batch: F.cross_entropy(model(batch[0]), batch[1]),
        optimizer=torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, weight_decay=1e-5),
        algorithm=experiment.algorithm,
        rounds=rounds,
        epochs=10,
        batch_size=64,
        test=test,
        metrics={"accuracy": lambda model, batch: (model(batch[0]).argmax(1) == batch[1]).float().mean()},
        checkpoint=folder and folder / f"{experiment.name}-{experiment.partition}",
    )
    return 100 * max(float(report["accuracy"]) for report in history)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=50, help="the published runs have 50")
    parser.add_argument("--checkpoints", type=Path, help="a folder from which the runs resume")
    parser.add_argument("--update-docs", action="store_true", help="also write the table to docs/benchmarks.md")
    args = parser.parse_args()
    train, test = muster.data.read()
    rows = []
    for experiment in EXPERIMENTS:
        accuracy = best_accuracy(experiment, train, test, args.rounds, args.checkpoints)
        rows.append([experiment.name, f"`{experiment.partition}`", f"{accuracy:.2f}", f"{experiment.published:.2f}"])
    header = ["Algorithm", "Partition", f"Muster's best in {args.rounds} rounds", "Published best in 50"]
    publish("published", markdown(header, rows), args.update_docs)


if __name__ == "__main__":
    main()
