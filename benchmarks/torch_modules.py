#!/usr/bin/env python3
"""Times the three standard workloads as ordinary PyTorch modules under `muster.torch`, beside `muster train`."""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from tables import markdown, publish, significant
from torch import nn
from torch.nn import functional as F
from training import COHORTS, WARM_UP, run_muster

import muster
import muster.data
import muster.torch


def softmax() -> Any:
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 10))


def mlp() -> Any:
    return nn.Sequential(
        nn.Flatten(), nn.Linear(784, 200), nn.ReLU(), nn.Linear(200, 200), nn.ReLU(), nn.Linear(200, 10)
    )


def cnn() -> Any:
    first = nn.Conv2d(1, 32, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)
    second = nn.Conv2d(32, 64, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(*first, *second, nn.Flatten(), nn.Linear(3136, 512), nn.ReLU(), nn.Linear(512, 10))


class Workload(NamedTuple):
    module: Callable[[], Any]
    clients: int
    rate: float
    rounds: int
    turns: int


WORKLOADS = {
    "many": Workload(softmax, 6000, 0.1, rounds=40, turns=5),
    "mlp": Workload(mlp, 100, 0.1, rounds=12, turns=5),
    "cnn": Workload(cnn, 100, 0.05, rounds=4, turns=2),
}


def loss(model: Any, batch: Any) -> Any:
    images, labels = batch
    return F.cross_entropy(model(images), labels)


def make_trainer(name: str, data: Any, runtime: muster.Runtime, shuffle: bool) -> Any:
    work = WORKLOADS[name]
    torch.manual_seed(0)
    model = work.module()
    clients = muster.data.partition(data, clients=work.clients)
    optimizer = torch.optim.SGD(model.parameters(), lr=work.rate)
    settings: dict[str, Any] = {"batch_size": 10, "cohort": COHORTS[name], "shuffle": shuffle, "runtime": runtime}
    return muster.torch.Trainer(model, clients, loss=loss, optimizer=optimizer, **settings)


def time_rounds(trainer: Any, rounds: int) -> float:
    """The median seconds of a whole `step`, with its work in Python."""
    seconds = []
    for _ in range(rounds):
        start = time.perf_counter()
        trainer.step()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[WARM_UP:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--threads", type=int, default=0, help="default: one for each core")
    parser.add_argument("--update-docs", action="store_true", help="also write the table to docs/benchmarks.md")
    args = parser.parse_args()
    data, _ = muster.data.read()
    rows = []
    with muster.Runtime(threads=args.threads) as runtime:
        for name in args.workloads:
            work = WORKLOADS[name]
            # They take turns, so that a slow spell does not fall on just one. All start afresh each time, because the
            # share of zeros after a ReLU, and so the time, changes as a model learns.
            turns = [
                (
                    run_muster(name, work.rounds, f"--threads={args.threads}").round_s,
                    time_rounds(make_trainer(name, data, runtime, shuffle=False), work.rounds),
                    time_rounds(make_trainer(name, data, runtime, shuffle=True), work.rounds),
                )
                for _ in range(work.turns)
            ]
            built_in, in_order, shuffled = map(min, zip(*turns, strict=True))
            ratios = [f"{seconds / built_in:.2f}" for seconds in (in_order, shuffled)]
            rows.append([f"`{name}`", significant(built_in), significant(in_order), *ratios])
    header = ["Seconds a round", "`muster train`", "As a PyTorch module", "Ratio", "Ratio with shuffling"]
    publish("modules", markdown(header, rows), args.update_docs)


if __name__ == "__main__":
    main()
