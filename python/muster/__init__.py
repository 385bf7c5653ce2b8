"""Runs federated computations on Muster, and calls its function servers.

`muster.tff` runs TensorFlow Federated's programs, and `muster.ray` starts workers on Ray.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from muster import ray as ray
    from muster import tff as tff
    from muster._channel import Tls
    from muster._computation import Computation, load
    from muster._connection import Options
    from muster._errors import Error
    from muster._functions import Client, Function
    from muster._runtime import Runtime
else:
    # Names load on first use, so that the `muster` command does not wait for NumPy and gRPC.
    _HOMES = {
        "Client": "_functions",
        "Computation": "_computation",
        "Error": "_errors",
        "Function": "_functions",
        "Options": "_connection",
        "Runtime": "_runtime",
        "Tls": "_channel",
        "load": "_computation",
    }

    def __getattr__(name):
        if name in ("ray", "tff"):
            return importlib.import_module(f"muster.{name}")
        if name in _HOMES:
            return getattr(importlib.import_module(f"muster.{_HOMES[name]}"), name)
        raise AttributeError(f"module 'muster' has no attribute {name!r}")

    def __dir__():
        return [*__all__, "ray", "tff"]


__all__ = ["Client", "Computation", "Error", "Function", "Options", "Runtime", "Tls", "load"]
