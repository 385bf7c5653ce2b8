#!/usr/bin/env python3
"""Times the literature's models through `muster.torch`, beside hand-written PyTorch and the processor's peak."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from tables import markdown, publish, significant

ROOT = Path(__file__).resolve().parents[1]
PEAK = ROOT / "build" / "benchmarks" / "peak" / "peak_benchmark"
WORKLOADS = ["lenet", "cifar", "resnet", "lstm", "transformer", "lora"]
Report = dict[str, Any]


def run(peer: str, workloads: list[str], rounds: int, **environment: str) -> list[Report]:
    command = [sys.executable, "-B", str(ROOT / "benchmarks" / "peers" / "run_papers.py"), peer, *workloads]
    output = subprocess.check_output([*command, f"--rounds={rounds}"], env=os.environ | environment, text=True)
    return [json.loads(line) for line in output.splitlines()]


def fastest(turns: list[list[Report]]) -> list[Report]:
    return [min(reports, key=lambda report: report["round_s"]) for reports in zip(*turns, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--rounds", type=int, default=5, help="including one to warm up")
    parser.add_argument("--turns", type=int, default=2, help="how often each side runs")
    parser.add_argument("--update-docs", action="store_true", help="also write the table to docs/benchmarks.md")
    args = parser.parse_args()
    if args.rounds < 2 or args.turns < 1:
        parser.error("--rounds must be at least 2, and --turns at least 1")
    peak = float(subprocess.check_output([PEAK], text=True)) * len(os.sched_getaffinity(0))
    # They take turns, so that a slow spell does not fall on just one.
    turns = [[run(peer, args.workloads, args.rounds) for peer in ("torch", "muster")] for _ in range(args.turns)]
    theirs, ours = (fastest([turn[side] for turn in turns]) for side in (0, 1))
    narrow = run("muster", args.workloads, args.rounds, MUSTER_MAX_ISA="AVX2")
    rows = []
    for name, torch, muster, held in zip(args.workloads, theirs, ours, narrow, strict=True):
        if muster["weights_hash"] != held["weights_hash"]:
            raise SystemExit(f"{name}: the weights differ when Muster is held to AVX2")
        seconds = [significant(report["round_s"]) for report in (torch, muster, held)]
        ratio, share = torch["round_s"] / muster["round_s"], torch["operations"] / muster["round_s"] / peak
        rows.append([f"`{name}`", f"{torch['operations'] / 1e9:.0f}", *seconds, f"{ratio:.2f}", f"{share:.0%}"])
    header = ["Workload", "GFLOP a round", "PyTorch, s", "Muster, s", "Muster held to AVX2, s", "Times faster"]
    publish("papers", markdown([*header, f"Share of {peak / 1e9:.0f} GFLOP/s"], rows), args.update_docs)


if __name__ == "__main__":
    main()
