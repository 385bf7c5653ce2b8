"""Runs TensorFlow Federated's (TFF's) programs on Muster.

Call `set_default_context()` after importing TFF, or run a program as `python -m muster.tff PROGRAM.py`.
"""

from __future__ import annotations

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from muster._options import Options
    from muster.tff._context import AsyncContext, Context
else:
    # TFF is imported on first use, so that a program under `python -m muster.tff` can prepare its environment first.
    def __getattr__(name):
        if name in ("AsyncContext", "Context"):
            return getattr(importlib.import_module("muster.tff._context"), name)
        raise AttributeError(f"module 'muster.tff' has no attribute {name!r}")


__all__ = ["AsyncContext", "Context", "create_async_context", "create_context", "save", "set_default_context"]


def create_context(*, default_num_clients: int = 0, fallback: bool = False, **options: Unpack[Options]) -> Context:
    """Gives a `tff.framework.SyncContext` that runs computations where the options say, by default in this process.

    `default_num_clients` is for calls whose arguments do not say. With `fallback`, a computation that needs what
    Muster lacks runs on TFF's own worker, with a warning. Raises `muster.Error` if a worker cannot start or be reached.
    """
    from muster.tff._context import Context, Invoker

    invoker = Invoker(options, fallback)
    invoker.start()
    return Context(invoker, default_num_clients)


def create_async_context(
    *, default_num_clients: int = 0, fallback: bool = False, **options: Unpack[Options]
) -> AsyncContext:
    """As `create_context`, but gives a `tff.framework.AsyncContext`."""
    from muster.tff._context import AsyncContext, Invoker

    invoker = Invoker(options, fallback)
    invoker.start()
    return AsyncContext(invoker, default_num_clients)


def set_default_context(*, default_num_clients: int = 0, fallback: bool = False, **options: Unpack[Options]) -> Context:
    """Makes `create_context(...)` run this thread's computations, and returns it.

    `seed` also seeds Python, NumPy, TensorFlow and Keras, which draw a model's first weights.
    """
    from muster.tff._context import install

    context = create_context(default_num_clients=default_num_clients, fallback=fallback, **options)
    install(context, options.get("seed"))
    return context


def save(computation: Any, path: str | os.PathLike[str]) -> None:
    """Compiles a `tff.Computation`, and writes it for `muster.load`, `muster run` or C++'s `LoadComputation`."""
    from muster.tff._compiler import compile_computation

    compile_computation(computation).parsed.save(path)
