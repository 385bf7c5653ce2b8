#!/usr/bin/env python3
"""Times peers/run_tff.py, unchanged, in TFF's default context and under `python -m muster.tff`."""

import argparse
import dataclasses
import os

from compare_peers import PEERS, ROOT
from tables import markdown, publish, significant
from training import MUSTER, WARM_UP, WORKLOADS, Figures

STOCK = PEERS["tff"]
ON_MUSTER = dataclasses.replace(STOCK, title="python -m muster.tff", python_flags=("-m", "muster.tff"))
HEADER = "Workload", "Context", "Seconds a round", "Start to the end of round one", "Peak memory", "Test accuracy"


def row(workload: str, context: str, figures: Figures, remark: str = "") -> list[str]:
    seconds = significant(figures.round_s) + remark
    start, memory = f"{figures.first_round_s:.0f} s", f"{figures.peak_rss_mib:,.0f} MiB"
    return [workload, context, seconds, start, memory, f"{figures.accuracy:.3f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=list(WORKLOADS), default=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=4, help=f"including {WARM_UP} to warm up")
    parser.add_argument("--update-docs", action="store_true", help="also write the table to docs/benchmarks.md")
    arguments = parser.parse_args()
    os.environ.update(MUSTER=str(MUSTER), PYTHONPATH=str(ROOT / "python"))
    STOCK.install()
    rows = []
    for workload in arguments.workloads:
        ours, theirs = (peer.run(workload, arguments.rounds) for peer in (ON_MUSTER, STOCK))
        rows.append(row(f"`{workload}`", "Muster", ours))
        rows.append(row("", "TFF's", theirs, f" ({theirs.round_s / ours.round_s:.1f} times)"))
    publish("contexts", markdown(HEADER, rows), arguments.update_docs)


if __name__ == "__main__":
    main()
