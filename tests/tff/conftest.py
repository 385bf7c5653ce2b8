"""TensorFlow's servers and TFF's worker. Each cluster test gets a new default graph."""

import contextlib
import subprocess
from pathlib import Path

import cluster_servers
import grpc
import pytest
import tensorflow as tf
import tensorflow_federated as tff
from isolation import require_loopback_only
from run_program import OPTIONS, free_port


def pytest_configure(config):
    config.addinivalue_line("markers", "quick: runs in `make test-tff-quick`")


@pytest.fixture(scope="session", autouse=True)
def loopback_only():
    require_loopback_only()


@pytest.fixture(scope="module")
def stock_worker():
    """The address of TFF's own worker."""
    port, quiet = free_port(), dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
    with subprocess.Popen([Path(tff.__file__).parent / "data" / "worker_binary", f"--port={port}"], **quiet) as process:
        try:
            with grpc.insecure_channel(f"127.0.0.1:{port}", OPTIONS) as channel:
                grpc.channel_ready_future(channel).result(120)
            yield f"127.0.0.1:{port}"
        finally:
            process.kill()


@pytest.fixture(scope="session")
def all_servers():
    with (
        contextlib.closing(cluster_servers.TensorFlowServers()) as theirs,
        contextlib.closing(cluster_servers.MusterServers()) as ours,
    ):
        yield {"tensorflow": theirs, "muster": ours}


@pytest.fixture
def both(all_servers):
    with tf.Graph().as_default():
        yield all_servers


@pytest.fixture(params=["tensorflow", "muster"])
def servers(both, request):
    """Runs the test against TensorFlow's servers, and against Muster's."""
    return both[request.param]
