"""Times federated averaging on a model of paper_models.py, by hand in PyTorch or through `muster.torch`."""

import argparse
import functools
import hashlib
import json
import os
import time
from collections.abc import Callable
from multiprocessing.pool import Pool

import torch
from paper_models import RATE, WORKLOADS, loss, trainable
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

CORES = len(os.sched_getaffinity(0))


def train_share(worker: int) -> None:
    """Runs in a forked process. Leaves the sum of its clients' weights in its part of shared memory."""
    weights, total = trainable(local), totals[worker]
    torch._foreach_zero_(total)
    for inputs, labels in clients[worker::CORES]:
        with torch.no_grad():
            torch._foreach_copy_(weights, server)
        for batch in zip(inputs.split(work.batch), labels.split(work.batch), strict=True):
            gradients = torch.autograd.grad(loss(local, batch), weights)
            with torch.no_grad():
                torch._foreach_add_(weights, gradients, alpha=-RATE)
        with torch.no_grad():
            torch._foreach_add_(total, weights)


def round_by_hand(pool: Pool) -> None:
    pool.map(train_share, range(CORES), chunksize=1)
    torch._foreach_copy_(server, totals[0])
    for total in totals[1:]:
        torch._foreach_add_(server, total)
    torch._foreach_div_(server, len(clients))


def fastest(run_round: Callable[[], object], rounds: int) -> float:
    """The first round only warms up."""
    seconds = []
    for _ in range(rounds):
        began = time.perf_counter()
        run_round()
        seconds.append(time.perf_counter() - began)
    return min(seconds[1:])


def count_operations() -> int:
    """Those of a round's products and convolutions. PyTorch cannot count inside its fused kernels, so they are off."""
    inputs, labels = clients[0]
    with (
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
        sdpa_kernel(SDPBackend.MATH),
        FlopCounterMode(display=False) as flops,
    ):
        loss(local, (inputs[: work.batch], labels[: work.batch])).backward()
    return int(flops.get_total_flops()) * work.cohort * work.examples // work.batch


if __name__ == "__main__":  # These are globals so that forked workers inherit them.
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=["torch", "muster"])
    parser.add_argument("workloads", nargs="+", choices=WORKLOADS)
    parser.add_argument("--rounds", type=int, default=5, help="including one to warm up")
    args = parser.parse_args()
    torch.set_num_threads(1)
    for name in args.workloads:
        torch.manual_seed(0)
        work = WORKLOADS[name]
        local, clients = work.model().train(), [work.client() for _ in range(work.cohort)]
        report: dict[str, object] = {"peer": args.peer, "workload": name}
        if args.peer == "muster":
            import muster

            optimizer = torch.optim.SGD(trainable(local), lr=RATE)
            trainer = muster.torch.Trainer(local, clients, loss=loss, optimizer=optimizer, batch_size=work.batch)
            report["round_s"] = fastest(trainer.step, args.rounds)
            weights = b"".join(weight.detach().numpy().tobytes() for weight in trainable(local))
            report["weights_hash"] = hashlib.sha256(weights).hexdigest()
        else:
            if len(work.shape) == 3:
                local.to(memory_format=torch.channels_last)
                clients = [(x.contiguous(memory_format=torch.channels_last), y) for x, y in clients]
            server = [weight.detach().clone().share_memory_() for weight in trainable(local)]
            totals = [[weight.clone().share_memory_() for weight in server] for _ in range(CORES)]
            with torch.multiprocessing.get_context("fork").Pool(CORES) as pool:
                report["round_s"] = fastest(functools.partial(round_by_hand, pool), args.rounds)
            report["operations"] = count_operations()
        print(json.dumps(report), flush=True)
