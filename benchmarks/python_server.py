#!/usr/bin/env python3
"""Serves one NumPy policy from `muster.Server` in batches of 64, and from a plain grpcio server call by call.

Each server is a process of its own. Their clients are in C++, so that the servers are what is measured.
"""

import argparse
import concurrent.futures
import contextlib
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

os.environ.update(OMP_NUM_THREADS="1", no_grpc_proxy="127.0.0.1")

import grpc  # noqa: E402
import numpy as np  # noqa: E402
import tables  # noqa: E402

import muster  # noqa: E402

LOAD = Path(__file__).resolve().parents[1] / "build/benchmarks/serving/policy_load"
FEATURES, BATCH, IN_FLIGHT = 64, 64, 256
# For each server, its row's title and the threads of grpcio's pool.
SERVERS = {
    "muster": (f"`muster.Server`, in batches of {BATCH}", 0),
    "grpc1": ("grpcio, with one thread", 1),
    "grpc8": ("grpcio, with eight threads", 8),
}

RANDOM = np.random.default_rng(0)
LAYERS = [RANDOM.normal(0, 0.1, shape).astype(np.float32) for shape in [(FEATURES, 128), (128, 128), (128, 8)]]


def act(observations: Any) -> Any:
    hidden = np.maximum(np.maximum(observations @ LAYERS[0], 0) @ LAYERS[1], 0)
    return (hidden @ LAYERS[2]).argmax(-1)


def serve(kind: str) -> None:
    """Prints the address, and serves until its input ends."""
    if kind == "muster":
        server = muster.Server("127.0.0.1:0")
        server.bind(act, f"(float32[{BATCH},{FEATURES}]) -> int64[{BATCH}]", batched=True)
        server.start()
        print(server.addresses[0], flush=True)
        sys.stdin.read()
        return
    # It parses no message: the request is the observation's bytes.
    handler = grpc.unary_unary_rpc_method_handler(lambda request, _: act(np.frombuffer(request, np.float32)).tobytes())
    plain = grpc.server(
        concurrent.futures.ThreadPoolExecutor(SERVERS[kind][1]),
        [grpc.method_handlers_generic_handler("Policy", {"Act": handler})],
    )
    port = plain.add_insecure_port("127.0.0.1:0")
    plain.start()
    print(f"127.0.0.1:{port}", flush=True)
    sys.stdin.read()
    plain.stop(0).wait()


@contextlib.contextmanager
def running(kind: str) -> Iterator[str]:
    command = [sys.executable, __file__, "--serve", kind]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None
        yield process.stdout.readline().strip()


def calls_a_second(kind: str, address: str, seconds: float) -> float:
    protocol = "muster" if kind == "muster" else "grpc"
    return float(subprocess.check_output([LOAD, protocol, address, str(FEATURES), str(IN_FLIGHT), str(seconds)]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=2, help="for each server in each turn")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--serve", choices=SERVERS, help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if flags.serve:
        return serve(flags.serve)

    with contextlib.ExitStack() as stack:
        addresses = {kind: stack.enter_context(running(kind)) for kind in SERVERS}
        turns = [{k: calls_a_second(k, addresses[k], flags.seconds) for k in SERVERS} for _ in range(flags.turns)]
    rates = {kind: statistics.median(turn[kind] for turn in turns) for kind in SERVERS}
    best_plain = max(rate for kind, rate in rates.items() if kind != "muster")
    rows = [(SERVERS[k][0], tables.significant(rate), f"{rate / best_plain:.1f}") for k, rate in rates.items()]
    print(tables.markdown(["Server", "Calls a second", "Times the faster grpcio"], rows))


if __name__ == "__main__":
    main()
