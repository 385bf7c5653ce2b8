"""Starts workers, and makes the modules that stock grpcio-tools generates from our .proto files."""

import contextlib
import importlib
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import grpc
import pytest
from grpc_tools import protoc
from processes import MUSTER, listening

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def pb(tmp_path_factory):
    out = tmp_path_factory.mktemp("generated")
    schemas = [str(path) for path in sorted(ROOT.glob("muster/proto/*.proto"))]
    assert protoc.main(["protoc", f"-I{ROOT}", f"--python_out={out}", f"--grpc_python_out={out}", *schemas]) == 0
    sys.path.append(str(out))
    names = {
        "graph": "graph_pb2",
        "value": "value_pb2",
        "service": "executor_service_pb2",
        "service_grpc": "executor_service_pb2_grpc",
        "tff": "executor_group_pb2",
        "tff_grpc": "executor_group_pb2_grpc",
    }
    return SimpleNamespace(**{key: importlib.import_module(f"muster.proto.{name}") for key, name in names.items()})


@contextlib.contextmanager
def _worker(*flags):
    with listening("worker", *flags) as worker:
        with grpc.insecure_channel(worker.address, [("grpc.enable_http_proxy", 0)]) as worker.channel:
            yield worker


@pytest.fixture(scope="session")
def start_worker():
    """Gives a context manager for a worker on a free loopback port, with any further flags."""
    return _worker


@pytest.fixture(scope="session")
def worker():
    with _worker() as started:
        yield started


@pytest.fixture(scope="session")
def muster():
    def run(*arguments, timeout=60):
        command = [MUSTER, *map(str, arguments)]
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=timeout)

    return run
