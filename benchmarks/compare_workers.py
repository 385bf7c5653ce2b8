#!/usr/bin/env python3
"""Replays training rounds that TFF recorded, against Muster's worker and TFF's. `make bench-tff` runs it."""

import argparse
import importlib
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import sysconfig
from pathlib import Path

from tables import markdown, publish, significant
from training import MUSTER, WARM_UP, WORKLOADS

ROOT = Path(__file__).resolve().parents[1]
CONFORMANCE = ROOT / "tests" / "conformance"
RECORDINGS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "muster" / "recordings"
STOCK = Path(sysconfig.get_path("purelib")) / "tensorflow_federated" / "data" / "worker_binary"
TIMEOUT_SECONDS = 600
PROGRAMS = [
    *("char_lstm", "dropout_cnn", "fed_recon", "fedavg_cnn", "fedavg_dense", "fedopt", "fedprox", "fedsgd"),
    *("functional_model", "mime", "resnet_small", "sparse_select", "transformer_small"),
]

sys.path.append(str(CONFORMANCE))
isolation, replay = map(importlib.import_module, ("isolation", "replay"))


def record(name: str, *command: str | Path) -> Path:
    """Gives the folder of a program's recorded calls. Only the first time does it run the program, on TFF's worker."""
    folder = RECORDINGS / name
    if not folder.exists():
        print(f"Recording {name} in {folder}", file=sys.stderr)
        partial = folder.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        # To a file, because TFF's worker can outlive it and would hold a pipe open.
        with (partial / "log").open("w") as log:
            recorder = [sys.executable, "-B", CONFORMANCE / "record.py", partial, *command]
            if subprocess.run(recorder, stdin=subprocess.DEVNULL, stdout=log, stderr=log).returncode != 0:
                raise SystemExit(f"could not record {name}: see {log.name}")
        if name in PROGRAMS:
            replay.mark_random(shlex.quote(str(STOCK)), training_rounds(partial), TIMEOUT_SECONDS)
        partial.rename(folder)
    return folder


def training_rounds(folder: Path) -> list[Path]:
    """The first call of each federated computation that takes gradients."""
    first: dict[bytes, Path] = {}
    for path in replay.find_cases([folder]):
        case = replay.Case.load(path)
        if case.clients and not case.error_code and any(s in case.function for s in (b"gradients/", b"gradient_tape")):
            first.setdefault(case.function, path)
    return list(first.values())


def time_round(title: str, path: Path, runs: int, stock_runs: int) -> tuple[list[str], float]:
    """A row of the table, and how many times faster Muster is."""
    case = replay.Case.load(path)
    if path.parent == RECORDINGS / "cnn":
        # Over its 60 steps, one rounding that tips a pooling window grows to 2% of a weight, even between our own
        # AVX2 and AVX-512 kernels. So only this round's loss and counts can be compared.
        case.random_leaves = [leaf for leaf, _, tensor in replay.leaves(case.result) if tensor.size > 1]
    ours, our_mib = replay.measure(shlex.join([str(MUSTER), "worker"]), case, runs, TIMEOUT_SECONDS)
    theirs, their_mib = replay.measure(shlex.quote(str(STOCK)), case, stock_runs, TIMEOUT_SECONDS)
    row = [title, significant(1e3 * ours), significant(1e3 * theirs), significant(theirs / ours)]
    print(*row, file=sys.stderr)
    return [*row, f"{our_mib:,.0f}", f"{their_mib:,.0f}"], theirs / ours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="*", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument(
        "--cases", nargs="*", type=Path, help="folders of recorded calls, in place of the test programs"
    )
    parser.add_argument("--runs", type=int, default=9, help="timed calls of a round; TFF gets a third on a workload")
    parser.add_argument("--update-docs", action="store_true", help="also write the table to docs/benchmarks.md")
    args = parser.parse_args()
    if args.runs < 1:
        parser.error("--runs must be at least 1")
    isolation.require_loopback_only()
    rows = []
    for name in args.workloads:
        folder = record(name, ROOT / "benchmarks" / "peers" / "run_tff.py", name, f"--rounds={WARM_UP + 1}")
        rows.append(time_round(f"`{name}`", training_rounds(folder)[0], args.runs, max(args.runs // 3, 1))[0])
    folders = args.cases
    if folders is None:
        folders = [record(name, ROOT / "tests" / "tff" / "programs" / f"{name}.py") for name in PROGRAMS]
    ratios = []
    for path in (path for folder in folders for path in training_rounds(folder)):
        row, ratio = time_round(f"`{path.parent.name}`, call {path.stem.lstrip('0')}", path, args.runs, args.runs)
        rows.append(row)
        ratios.append(ratio)
    header = ["A round of", "Muster, ms", "TFF, ms", "Times faster", "Muster, MiB", "TFF, MiB"]
    text = markdown(header, rows)
    if ratios:
        text += f"\n\nOver the programs' {len(ratios)} rounds, the geometric mean is "
        text += f"{statistics.geometric_mean(ratios):.1f} times, and the least {min(ratios):.1f}."
    publish("workers", text, args.update_docs)


if __name__ == "__main__":
    main()
