#!/usr/bin/env python3
"""Times `muster train` on the three standard workloads, and on a pool; with --tff, beside TensorFlow Federated."""

import argparse
import contextlib
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
MUSTER = HERE.parent / "build" / "muster"
WARM_UP = 2
WORKLOADS = {
    "many": ["--model=softmax", "--clients=6000", "--cohort=1000"],
    "mlp": ["--model=mlp"],
    "cnn": ["--model=cnn", "--learning-rate=0.05"],
}


@dataclass
class Figures:
    round_s: float
    first_round_s: float
    peak_rss_mib: float
    accuracy: float

    def __str__(self) -> str:
        return (
            f"{self.round_s:.4f} s a round, {self.first_round_s:.2f} s to the end of the first, "
            f"{self.peak_rss_mib:.0f} MiB, accuracy {self.accuracy:.3f}"
        )


def run_muster(workload: str, rounds: int, *flags: str) -> Figures:
    command = [str(MUSTER), "train", *WORKLOADS[workload], f"--rounds={rounds}", "--eval-every=0", "--json", *flags]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        reports = [(time.perf_counter() - start, json.loads(line)) for line in process.stdout or []]
    if process.returncode != 0:
        raise SystemExit(f"{' '.join(command)} failed")
    seconds = statistics.median(report["seconds"] for _, report in reports[WARM_UP:])
    return Figures(seconds, reports[0][0], reports[-1][1]["peak_rss_mib"], reports[-1][1]["accuracy"])


def run_tff(python: str, workload: str, rounds: int) -> Figures:
    # To a file, because TFF's worker can outlive it and would hold a pipe open.
    with tempfile.TemporaryFile() as output:
        command = [python, "-B", str(HERE / "peers" / "run_tff.py"), workload, f"--rounds={rounds}"]
        subprocess.run(command, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.DEVNULL, check=True)
        output.seek(0)
        report = json.loads(output.readlines()[-1])
    return Figures(report["round_s"], report["first_round_s"], report["peak_rss_mib"], report["accuracy"])


@contextlib.contextmanager
def one_thread_worker() -> Iterator[str]:
    with subprocess.Popen([MUSTER, "worker", "--port=0", "--threads=1"], stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process.stderr.readline().split()[-1] if process.stderr else ""
        finally:
            process.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help="default: all of them")
    parser.add_argument("--rounds", type=int, default=12, help=f"including {WARM_UP} to warm up")
    parser.add_argument("--tff", metavar="PYTHON", help="an interpreter that has TFF")
    args = parser.parse_args()
    for workload in args.workloads:
        ours = run_muster(workload, args.rounds)
        print(f"{workload}, Muster: {ours}", flush=True)
        if args.tff:
            theirs = run_tff(args.tff, workload, args.rounds)
            print(f"{workload}, TFF: {theirs}; Muster is {theirs.round_s / ours.round_s:.1f} times faster", flush=True)
    if "cnn" in args.workloads:
        local = run_muster("cnn", args.rounds, "--threads=2")
        with one_thread_worker() as first, one_thread_worker() as second:
            pool = run_muster("cnn", args.rounds, f"--workers={first},{second}")
        print(f"cnn, two one-thread workers: {local.round_s / pool.round_s:.0%} of the speed of two local threads")


if __name__ == "__main__":
    main()
