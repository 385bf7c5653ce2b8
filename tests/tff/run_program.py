"""Runs a TFF program unchanged, with TFF's own client talking to a Muster worker.

The worker's data root is a temporary folder, which is also where the program's temporary files go.
"""

import argparse
import contextlib
import os
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import grpc
import tensorflow_federated as tff

MUSTER = os.environ.get("MUSTER", str(Path(__file__).resolve().parents[2] / "build" / "muster"))
STARTUP_SECONDS = 60
OPTIONS = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@contextlib.contextmanager
def worker(*flags: str) -> Iterator[grpc.Channel]:
    """Starts a worker. If it dies, so does this process, since TFF would retry for ever."""
    port = free_port()
    process = subprocess.Popen([MUSTER, "worker", f"--port={port}", *flags], stdin=subprocess.DEVNULL)
    stopping = threading.Event()

    def watch() -> None:
        code = process.wait()
        if not stopping.is_set():
            print(f"the worker ended with status {code}", file=sys.stderr, flush=True)
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    try:
        with grpc.insecure_channel(f"127.0.0.1:{port}", OPTIONS) as channel:
            grpc.channel_ready_future(channel).result(STARTUP_SECONDS)
            yield channel
    finally:
        stopping.set()
        process.send_signal(signal.SIGINT)
        process.wait()


def install_context(channel: grpc.Channel) -> None:
    """Makes the worker behind the channel run all of this thread's computations."""

    def connect(cardinalities: Mapping[Any, int]) -> tff.framework.RemoteExecutor:
        executor = tff.framework.RemoteExecutor(tff.framework.RemoteExecutorGrpcStub(channel))
        executor.set_cardinalities({tff.CLIENTS: 0, **cardinalities})
        return executor

    context = tff.framework.SyncExecutionContext(
        executor_fn=tff.framework.ResourceManagingExecutorFactory(connect),
        compiler_fn=tff.backends.native.desugar_and_transform_to_native,
        transform_args=tff.tensorflow.transform_args,
        transform_result=tff.tensorflow.transform_result,
    )
    tff.framework.set_default_context(context)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("flags", nargs=argparse.REMAINDER, help="further flags for the worker")
    arguments = parser.parse_args()

    sys.dont_write_bytecode = True
    sys.argv = [str(arguments.program)]
    sys.path.insert(0, str(arguments.program.resolve().parent))
    with tempfile.TemporaryDirectory() as root, worker(f"--data-root={root}", *arguments.flags) as channel:
        tempfile.tempdir = root
        install_context(channel)
        runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
