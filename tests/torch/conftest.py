"""Keeps pytest away from PyTorch's log of symbolic shapes."""

import logging

import torch  # noqa: F401  (It sets the logger up.)

# pytest adds a handler to each logger that does not propagate. With one, PyTorch walks the stack for every symbol.
logging.getLogger("torch.__trace").propagate = True


def pytest_configure(config):
    config.addinivalue_line("markers", "quick: runs in `make test-torch-quick`")
