"""Runs federated computations: in this process, or on a pool of workers.

`computation` writes one with the `federated_*` operators and `muster.ops`, and `load` reads one from a file. Call it
like a function, or invoke it on a `Runtime`. `Client` calls a function server.

These modules need another package, and load when they are first used: `muster.torch` trains PyTorch models,
`muster.tff` runs TensorFlow Federated's programs, and `muster.ray` starts workers on Ray.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from muster import aggregators as aggregators
    from muster import algorithms as algorithms
    from muster import data as data
    from muster import ops as ops
    from muster import privacy as privacy
    from muster import ray as ray
    from muster import results as results
    from muster import seed_rl as seed_rl
    from muster import tff as tff
    from muster import torch as torch
    from muster._api import *  # noqa: F403
else:
    # `help` and completion would load whatever `dir` lists, so it leaves out the modules that need another package.
    _MODULES = (
        "algorithms",
        "aggregators",
        "data",
        "ops",
        "privacy",
        "proto",
        "ray",
        "results",
        "seed_rl",
        "tff",
        "torch",
    )

    # Names load on first use, so that the `muster` command does not wait for NumPy and the native module.
    def __getattr__(name):
        if name in _MODULES:
            return importlib.import_module(f"muster.{name}")
        if name == "__all__" or not name.startswith("_"):
            api = importlib.import_module("muster._api")
            globals().update({one: getattr(api, one) for one in ("__all__", *api.__all__)})
        if name not in globals():
            raise AttributeError(f"module 'muster' has no attribute {name!r}")
        return globals()[name]

    def __dir__():
        return list(__getattr__("__all__"))
