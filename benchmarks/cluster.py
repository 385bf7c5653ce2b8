#!/usr/bin/env python3
"""Times steps across two `muster worker` processes, beside two of tf.distribute.Server. Needs TensorFlow."""

import argparse
import contextlib
import importlib
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

os.environ.update(TF_CPP_MIN_LOG_LEVEL="2", no_grpc_proxy="localhost")

import numpy as np  # noqa: E402
import tensorflow as tf  # noqa: E402
from tensorflow.core.protobuf.config_pb2 import CallableOptions  # noqa: E402

MUSTER = os.environ.get("MUSTER", str(Path(__file__).resolve().parents[1] / "build" / "muster"))
TENSORFLOW_SERVER = """
import sys
import tensorflow as tf
server = tf.distribute.Server.create_local_server()
print("listening on", server.target, file=sys.stderr, flush=True)
sys.stdin.read()
"""
SERVERS = {"Muster": [MUSTER, "worker", "--port=0"], "TensorFlow": [sys.executable, "-c", TENSORFLOW_SERVER]}
TRANSFER_BYTES = 64 << 20
Step = Callable[[], object]
v1 = tf.compat.v1


@contextlib.contextmanager
def server(command: list[str]) -> Iterator[str]:
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = next(line for line in process.stderr or [] if "listening on" in line)
            yield f"localhost:{line.rsplit(':', 1)[1].strip()}"
        finally:
            process.kill()


@contextlib.contextmanager
def steps_on(command: list[str]) -> Iterator[dict[str, tuple[Step, int]]]:
    """Each step, and how often a turn runs it. Variables keep any optimiser from moving or folding the work."""
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [])
        with tf.device("/job:worker/task:1"):
            weight = v1.Variable(3.0)
            large = v1.Variable(tf.ones(TRANSFER_BYTES // 4))
            product, whole = x * weight, large.read_value()
        with tf.device("/job:worker/task:0"):
            small = product + 1
            one = tf.gather(whole, tf.cast(x, tf.int32))
        initialize = v1.global_variables_initializer()
    with server(command) as first, server(command) as second:
        config = v1.ConfigProto(cluster_def=tf.train.ClusterSpec({"worker": [first, second]}).as_cluster_def())
        with v1.Session(f"grpc://{first}", graph, config) as session:
            session.run(initialize)
            assert session.run([small, one], {x: 2}) == [7, 1]
            call = session._make_callable_from_options(CallableOptions(feed=[x.name], fetch=[small.name]))
            two = np.array(2, np.float32)
            yield {
                "small step": (lambda: session.run(small, {x: 2}), 200),
                "small step, as a callable": (lambda: call(two), 200),
                "64 MiB transfer": (lambda: session.run(one, {x: 2}), 3),
            }


def seconds(step: Step) -> float:
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=6, help="how often the two take turns, after one to warm up")
    args = parser.parse_args()
    sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "conformance"))
    importlib.import_module("isolation").require_loopback_only()
    with contextlib.ExitStack() as stack:
        steps = {name: stack.enter_context(steps_on(command)) for name, command in SERVERS.items()}
        for title in steps["Muster"]:
            times: dict[str, list[float]] = {name: [] for name in steps}
            for turn in range(args.turns + 1):
                for name in steps:
                    step, count = steps[name][title]
                    taken = [seconds(step) for _ in range(count)]
                    times[name] += taken if turn > 0 else []
            ours, theirs = (statistics.median(times[name]) * 1e3 for name in ("Muster", "TensorFlow"))
            print(f"{title}: Muster {ours:.3f} ms, TensorFlow {theirs:.3f} ms; {theirs / ours:.2f} times faster")


if __name__ == "__main__":
    main()
