#!/usr/bin/env python3
"""Times `muster train` on the three standard workloads, on one and two threads, and on a pool."""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tables import markdown, publish, significant

MUSTER = Path(__file__).resolve().parents[1] / "build" / "muster"
WARM_UP = 2
WORKLOADS = {
    "many": ["--model=softmax", "--clients=6000"],
    "mlp": ["--model=mlp"],
    "cnn": ["--model=cnn", "--learning-rate=0.05"],
}
COHORTS = {"many": 1000, "mlp": 10, "cnn": 10}


@dataclass
class Figures:
    rounds: int
    round_s: float
    first_round_s: float
    peak_rss_mib: float
    accuracy: float
    weights_hash: str = ""  # Only Muster gives one.


def run_muster(workload: str, rounds: int, *flags: str, cohort: int | None = None, avx2: bool = False) -> Figures:
    command = [str(MUSTER), "train", *WORKLOADS[workload], f"--cohort={cohort or COHORTS[workload]}"]
    command += [f"--rounds={rounds}", "--eval-every=0", "--json", *flags]
    environment = os.environ | ({"MUSTER_MAX_ISA": "AVX2"} if avx2 else {})
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
        reports = [(time.perf_counter() - start, json.loads(line)) for line in process.stdout or []]
    if process.returncode != 0:
        raise SystemExit(f"{' '.join(command)} failed")
    seconds = statistics.median(report["seconds"] for _, report in reports[WARM_UP:])
    last = reports[-1][1]
    return Figures(rounds, seconds, reports[0][0], last["peak_rss_mib"], last["accuracy"], last["weights_hash"])


@contextlib.contextmanager
def one_thread_worker() -> Iterator[str]:
    with subprocess.Popen([MUSTER, "worker", "--port=0", "--threads=1"], stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process.stderr.readline().split()[-1] if process.stderr else ""
        finally:
            process.terminate()


def scaling_row(title: str, workload: str, rounds: int, turns: int, rival: str, cohort: int | None = None) -> list[str]:
    """One thread against the flag `rival`. They take turns, so that a slow spell does not fall on just one."""
    flags = ("--threads=1", rival)
    runs = [[run_muster(workload, rounds, flag, cohort=cohort) for flag in flags] for _ in range(turns)]
    if len({figures.weights_hash for turn in runs for figures in turn}) != 1:
        raise SystemExit(f"{title}: the weights differ between runs")
    one, two = (min(figures.round_s for figures in column) for column in zip(*runs, strict=True))
    return [title, significant(one), significant(two), f"{one / two:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, help=f"including {WARM_UP} to warm up; default: 4 for cnn, or else 12")
    parser.add_argument("--update-docs", action="store_true", help="also write the table to docs/benchmarks.md")
    args = parser.parse_args()
    if args.rounds is not None and args.rounds <= WARM_UP:
        parser.error(f"--rounds must be more than {WARM_UP}")
    rows = []
    for workload in args.workloads:
        rounds = args.rounds or (4 if workload == "cnn" else 12)
        rows.append(scaling_row(f"`{workload}`", workload, rounds, 3 if workload == "cnn" else 9, "--threads=2"))
        if workload == "cnn":
            rows.append(scaling_row("`cnn`, a cohort of one", workload, 2 * rounds, 2, "--threads=2", cohort=1))
            with one_thread_worker() as first, one_thread_worker() as second:
                pool = f"--workers={first},{second}"
                rows.append(scaling_row("`cnn`, each thread in a worker process", workload, rounds, 3, pool))
    publish("threads", markdown(["Seconds a round", "One thread", "Two", "Times faster"], rows), args.update_docs)


if __name__ == "__main__":
    main()
