"""Checks Muster on a GPU, and times it against PyTorch there. It needs only the wheel and PyTorch.

    python gpu.py [--device cuda] [--tiny] [--workloads many,mlp] [PART...]

The parts are `checks`, `sanitizer`, `pfl` and `peers`; by default all. The data is random. Each result is a line of
JSON, and the exit status is 1 if a check fails or a target is missed.
"""

from __future__ import annotations

import argparse
import copy
import dataclasses
import json
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

import muster

Examples = tuple[torch.Tensor, torch.Tensor]
Result = dict[str, Any]

RATE = 0.01
PFL_SECONDS = 60
TIMES_FASTER_THAN_PYTORCH = 5


class CharTransformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        layer = nn.TransformerEncoderLayer(128, 4, 512, 0.0, "gelu", batch_first=True, norm_first=True)
        self.embed, self.out = nn.Embedding(90, 128), nn.Linear(128, 90)
        self.layers = nn.ModuleList(copy.deepcopy(layer) for _ in range(2))
        self.register_buffer("later", torch.ones(80, 80, dtype=torch.bool).triu(1))

    def forward(self, x: torch.Tensor) -> Any:
        x = self.embed(x)
        for layer in self.layers:
            x = layer(x, self.later, is_causal=True)
        return self.out(x)


def mlp() -> nn.Module:
    return nn.Sequential(nn.Linear(784, 200), nn.ReLU(), nn.Linear(200, 200), nn.ReLU(), nn.Linear(200, 10))


def cifar() -> nn.Module:
    features = nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout(0.25)
    return nn.Sequential(*features, nn.Flatten(), nn.Linear(12544, 128), nn.ReLU(), nn.Dropout(0.5), nn.Linear(128, 10))


@dataclasses.dataclass(frozen=True)
class Workload:
    model: Callable[[], nn.Module]
    shape: tuple[int, ...]  # Of an example.
    cohort: int
    examples: int  # Of a client.
    batch: int
    has_tokens: bool = False

    def data(self, rows: int) -> Examples:
        size = (rows, *self.shape)
        if self.has_tokens:
            return torch.randint(90, size), torch.randint(90, size)
        return torch.rand(size), torch.randint(10, size[:1])

    def tiny(self) -> Workload:
        return dataclasses.replace(self, cohort=3, examples=4, batch=2)


WORKLOADS = {
    "many": Workload(lambda: nn.Linear(784, 10), (784,), cohort=1000, examples=10, batch=10),
    "mlp": Workload(mlp, (784,), cohort=10, examples=600, batch=10),
    "cifar": Workload(cifar, (3, 32, 32), cohort=20, examples=50, batch=10),
    "transformer": Workload(CharTransformer, (80,), cohort=4, examples=80, batch=16, has_tokens=True),
}


def loss(model: Callable[[torch.Tensor], torch.Tensor], batch: Examples) -> torch.Tensor:
    return F.cross_entropy(model(batch[0]).flatten(0, -2), batch[1].flatten())


def trainer(model: nn.Module, clients: list[Examples], batch: int, rate: float = RATE, **options: Any) -> Any:
    optimizer = torch.optim.SGD(model.parameters(), lr=rate)
    return muster.torch.Trainer(model, clients, loss=loss, optimizer=optimizer, batch_size=batch, **options)


def movement(work: Workload, **runtime: Any) -> tuple[torch.Tensor, Result]:
    """How far two rounds of unequal clients move the weights, and the last report."""
    torch.manual_seed(0)
    model = work.model()
    clients = [work.data(rows) for rows in (2 * work.batch, work.batch + 1, work.batch, 1)]
    first = nn.utils.parameters_to_vector(model.parameters()).detach()
    run = trainer(model, clients, work.batch, test=work.data(work.batch), runtime=muster.Runtime(**runtime))
    reports = [run.step() for _ in range(2)]
    return nn.utils.parameters_to_vector(model.parameters()).detach() - first, reports[-1]


def error_of(action: Callable[[], object]) -> str:
    try:
        action()
    except muster.Error as error:
        return str(error)
    return ""


def checks(device: str, workloads: dict[str, Workload]) -> Iterator[Result]:
    # A ReLU near zero may go either way, so even float32's tolerance is well above its rounding.
    tolerances = {"float32": 1e-2, "tf32": 5e-2, "bfloat16": 2e-1} if device.startswith("cuda") else {"float32": 1e-2}
    for name, work in workloads.items():
        expected, on_cpu = movement(work)
        for precision, tolerance in tolerances.items():
            (moved, report), (_, again) = (movement(work, device=device, precision=precision) for _ in range(2))
            error = float((moved - expected).norm() / expected.norm())
            test_error = abs(report["test_loss"] / on_cpu["test_loss"] - 1)
            repeats, share = report["weights_hash"] == again["weights_hash"], report["device_share"]
            figures = {"error": error, "test_error": test_error, "repeats": repeats, "device_share": share}
            passed = max(error, test_error) < tolerance and repeats and share == 1
            yield {"workload": name, "precision": precision, **figures, "ok": passed}
    message = error_of(lambda: movement(WORKLOADS["many"], device=device, device_memory=4096))
    yield {"check": "too little memory", "message": message, "ok": "budget is 4096 bytes" in message}
    message = error_of(lambda: muster.Runtime(device="cuda:99"))
    yield {"check": "an absent device", "message": message, "ok": device in message}


def sanitizer(device: str, workloads: dict[str, Workload]) -> Iterator[Result]:
    if not device.startswith("cuda"):
        yield {"skipped": "compute-sanitizer is for CUDA"}
        return
    program = shutil.which("compute-sanitizer") or shutil.which("/usr/local/cuda/bin/compute-sanitizer")
    if program is None:
        yield {"message": "compute-sanitizer, of the CUDA toolkit, is not installed", "ok": False}
        return
    script = [sys.executable, __file__, "checks", "--tiny", f"--device={device}", f"--workloads={','.join(workloads)}"]
    done = subprocess.run([program, "--error-exitcode=1", *script], capture_output=True, text=True, check=False)
    yield {"message": (done.stdout + done.stderr)[-2000:] if done.returncode else "", "ok": done.returncode == 0}


def pfl(device: str, tiny: bool) -> Iterator[Result]:
    """pfl's CIFAR-10 benchmark. The time includes tracing, compiling and testing, but not making the data."""
    work = WORKLOADS["cifar"].tiny() if tiny else WORKLOADS["cifar"]
    population, cohort, rounds, tested = (4, 3, 2, 2) if tiny else (1000, 50, 1500, 10_000)
    clients, test = [work.data(work.examples) for _ in range(population)], work.data(tested)
    began = time.perf_counter()
    options = {"cohort": cohort, "test": test, "eval_every": min(rounds, 10), "eval_batch_size": min(tested, 1000)}
    run = trainer(work.model(), clients, work.batch, 0.1, runtime=muster.Runtime(device=device), **options)
    reports = [run.step() for _ in range(rounds)]
    seconds = time.perf_counter() - began
    figures = {"seconds": seconds, "round_s": statistics.median(report["seconds"] for report in reports)}
    yield {"rounds": rounds, **figures, "ok": tiny or seconds <= PFL_SECONDS}


def one_at_a_time(model: nn.Module, clients: list[Examples], batch: int) -> Callable[[], None]:
    weights = list(model.parameters())
    server = [weight.detach().clone() for weight in weights]

    def run_round() -> None:
        total = [torch.zeros_like(weight) for weight in server]
        for inputs, labels in clients:
            with torch.no_grad():
                torch._foreach_copy_(weights, server)
            for examples in zip(inputs.split(batch), labels.split(batch), strict=True):
                gradients = torch.autograd.grad(loss(model, examples), weights)
                with torch.no_grad():
                    torch._foreach_add_(weights, gradients, alpha=-RATE)
            with torch.no_grad():
                torch._foreach_add_(total, weights)
        torch._foreach_copy_(server, torch._foreach_div(total, len(clients)))

    return run_round


def with_vmap(model: nn.Module, clients: list[Examples], batch: int) -> Callable[[], None]:
    server = {name: weight.detach().clone() for name, weight in model.named_parameters()}
    inputs, labels = (torch.stack(column) for column in zip(*clients, strict=True))

    def loss_of(weights: dict[str, torch.Tensor], examples: Examples) -> torch.Tensor:
        return loss(lambda x: torch.func.functional_call(model, weights, x), examples)

    gradients_of = torch.vmap(torch.func.grad(loss_of), randomness="different")

    def run_round() -> None:
        weights = {name: weight.expand(len(clients), *weight.shape).clone() for name, weight in server.items()}
        # vmap has no rule for the fused kernels of attention, and would run them client by client.
        with sdpa_kernel(SDPBackend.MATH):
            for examples in zip(inputs.split(batch, 1), labels.split(batch, 1), strict=True):
                gradients = gradients_of(weights, examples)
                torch._foreach_add_(list(weights.values()), [gradients[name] for name in weights], alpha=-RATE)
        server.update({name: weight.mean(0) for name, weight in weights.items()})

    return run_round


def round_seconds(run_round: Callable[[], object], timed: int) -> float:
    """The median, after two rounds to warm up."""
    seconds = []
    for _ in range(2 + timed):
        began = time.perf_counter()
        run_round()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds[2:])


def peers(device: str, workloads: dict[str, Workload], tiny: bool) -> Iterator[Result]:
    torch.backends.cudnn.allow_tf32 = False  # Muster's products are true float32.
    theirs = device if device.startswith("cuda") else "cpu"
    timed = 1 if tiny else 7
    for name, work in workloads.items():
        model, clients = work.model(), [work.data(work.examples) for _ in range(work.cohort)]
        moved = [(inputs.to(theirs), labels.to(theirs)) for inputs, labels in clients]
        pytorch, vmap = (
            round_seconds(peer(copy.deepcopy(model).to(theirs), moved, work.batch), timed)
            for peer in (one_at_a_time, with_vmap)
        )
        run = trainer(model, clients, work.batch, shuffle=False, runtime=muster.Runtime(device=device))
        ours = round_seconds(run.step, timed)
        fast = ours <= min(pytorch / TIMES_FASTER_THAN_PYTORCH, vmap)
        yield {"workload": name, "muster_s": ours, "pytorch_s": pytorch, "vmap_s": vmap, "ok": tiny or fast}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--tiny", action="store_true", help="a few clients and examples, and no targets of time")
    parser.add_argument("--workloads", default=",".join(WORKLOADS))
    given = parser.parse_args()
    names = given.workloads.split(",")
    workloads = {name: work.tiny() if given.tiny else work for name, work in WORKLOADS.items() if name in names}
    parts = {
        "checks": checks(given.device, workloads),
        "sanitizer": sanitizer(given.device, workloads),
        "pfl": pfl(given.device, given.tiny),
        "peers": peers(given.device, workloads, given.tiny),
    }
    if unknown := (set(given.parts) - set(parts)) | (set(names) - set(WORKLOADS)):
        parser.error(f"there is no part or workload {', '.join(sorted(unknown))}")
    passed = True
    for part in given.parts or parts:
        try:
            for result in parts[part]:
                print(json.dumps({"part": part, **result}), flush=True)
                passed &= result.get("ok", True)
        except (muster.Error, RuntimeError) as error:  # The other parts still run.
            print(json.dumps({"part": part, "message": str(error), "ok": False}), flush=True)
            passed = False
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
