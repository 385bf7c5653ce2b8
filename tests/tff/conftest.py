"""Fixtures for the cluster tests. Each test gets a new default graph."""

import contextlib

import cluster_servers
import pytest
import tensorflow as tf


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
