"""Looks for what the golden cases miss: varies each op's cases, asks TensorFlow, and has the kernels' test compare.

The variations come from TensorFlow's own registries: each dtype that has a CPU kernel, and each value of a flag or a
choice. To those it adds NaN, infinities and empty axes.
"""

import argparse
import gzip
import importlib
import multiprocessing
import os
import resource
import subprocess
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
SECONDS_PER_OP = 4


def record(op: str, nodes: list[Any], target: Path) -> None:
    resource.setrlimit(resource.RLIMIT_CPU, (SECONDS_PER_OP, SECONDS_PER_OP))
    warnings.simplefilter("ignore")
    os.chdir(HERE / "data")
    target.write_bytes(importlib.import_module("variations").vary(op, nodes).serialize())


def golden_nodes() -> Iterator[Any]:
    graph_def = importlib.import_module("tensorflow.core.framework.graph_pb2").GraphDef
    for path in sorted((HERE / "golden").glob("*.pb.gz")):
        nodes = graph_def.FromString(gzip.decompress(path.read_bytes())).node
        yield from (node for node in nodes if node.op != "Graph" and "error" not in node.attr)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to keep the cases; an op that has some there is not redone")
    parser.add_argument("ops", nargs="*", help="all by default")
    parser.add_argument("--test", type=Path, default=HERE.parents[1] / "build/tests/kernels/kernels_test")
    arguments = parser.parse_args()

    os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", TF_ENABLE_ONEDNN_OPTS="0", CUDA_VISIBLE_DEVICES="")
    sys.dont_write_bytecode = True
    importlib.import_module("variations")
    oracle = arguments.folder.resolve() / "tests" / "oracle"
    (oracle / "golden").mkdir(parents=True, exist_ok=True)
    if not (oracle / "data").exists():
        (oracle / "data").symlink_to(HERE / "data")
    by_op: dict[str, list[Any]] = {}
    for node in golden_nodes():
        by_op.setdefault(node.op, []).append(node)
    for op in arguments.ops or sorted(by_op):
        target = oracle / "golden" / f"{op}.pb.gz"
        if target.exists() or op not in by_op:
            continue
        # Some inputs abort TensorFlow or hang it, so each op has a process of its own.
        child = multiprocessing.get_context("fork").Process(target=record, args=(op, by_op[op], target))
        child.start()
        child.join()
        if child.exitcode != 0:
            print(f"{op}: TensorFlow ended with status {child.exitcode}", flush=True)
    return subprocess.call([arguments.test.resolve(), "[oracle]"], cwd=arguments.folder)


if __name__ == "__main__":
    sys.exit(main())
