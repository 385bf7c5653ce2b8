"""Looks for what the golden cases miss: varies each op's cases, asks TensorFlow, and has the kernels' test compare.

The variations come from TensorFlow's own registries: each dtype that has a CPU kernel, and each value of a flag or a
choice. To those it adds nearby numbers, NaN, infinities, other ranks and empty axes.
"""

import argparse
import gzip
import importlib
import multiprocessing
import os
import re
import resource
import subprocess
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
SECONDS_PER_OP = 4
TRIES_PER_OP = 8


def record(nodes: list[Any], target: Path, fatal: set[int], current: Any) -> None:
    """Leaves out the variations whose numbers are `fatal`, and keeps the number of the `current` one up to date."""

    def should_run(number: int) -> bool:
        current.value = number
        return number not in fatal

    resource.setrlimit(resource.RLIMIT_CPU, (SECONDS_PER_OP, SECONDS_PER_OP))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    warnings.simplefilter("ignore")
    os.chdir(HERE / "data")
    target.write_bytes(importlib.import_module("variations").vary(nodes, should_run).serialize())


def record_apart(nodes: list[Any], target: Path) -> bool:
    """Some inputs abort TensorFlow or hang it, so each op has a process of its own, and starts again without them."""
    context = multiprocessing.get_context("fork")
    current = context.RawValue("i", 0)
    fatal: set[int] = set()
    for _ in range(TRIES_PER_OP):
        child = context.Process(target=record, args=(nodes, target, fatal, current))
        child.start()
        child.join()
        if child.exitcode == 0:
            return True
        fatal.add(current.value)
    return False


def golden_nodes() -> Iterator[Any]:
    graph_def = importlib.import_module("tensorflow.core.framework.graph_pb2").GraphDef
    for path in sorted((HERE / "golden").glob("*.pb.gz")):
        nodes = graph_def.FromString(gzip.decompress(path.read_bytes())).node
        yield from (node for node in nodes if "error" not in node.attr)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to keep the cases; an op that has some there is not redone")
    parser.add_argument("names", nargs="*", help="ops, or families for their graphs; all by default")
    parser.add_argument("--test", type=Path, default=HERE.parents[1] / "build/tests/kernels/kernels_test")
    arguments = parser.parse_args()

    os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", TF_ENABLE_ONEDNN_OPTS="0", CUDA_VISIBLE_DEVICES="")
    sys.dont_write_bytecode = True
    importlib.import_module("variations")
    oracle = arguments.folder.resolve() / "tests" / "oracle"
    (oracle / "golden").mkdir(parents=True, exist_ok=True)
    if not (oracle / "data").exists():
        (oracle / "data").symlink_to(HERE / "data")
    groups: dict[str, list[Any]] = {}
    for node in golden_nodes():
        # A graph's name starts with its family's file.
        groups.setdefault(re.sub(r"[^\w.]", "_", node.name) if node.op == "Graph" else node.op, []).append(node)
    for name, nodes in groups.items():
        target = oracle / "golden" / f"{name}.pb.gz"
        wanted = not arguments.names or name.partition(".")[0] in arguments.names
        if wanted and not target.exists() and not record_apart(nodes, target):
            print(f"{name}: TensorFlow crashed {TRIES_PER_OP} times", flush=True)
    return subprocess.call([arguments.test.resolve(), "[oracle]"], cwd=arguments.folder)


if __name__ == "__main__":
    sys.exit(main())
