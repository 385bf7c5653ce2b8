"""Puts Muster in the place of TFF's local worker, for a program that does not know of Muster."""

from __future__ import annotations

import functools
import importlib.abc
import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from muster._options import Options

_TFF = "tensorflow_federated"


def _announce_other_contexts(context_type: Any) -> None:
    """A context that is built from an executor factory runs where the factory says, which the user may not expect."""
    initialize = context_type.__init__

    @functools.cache
    def announce() -> None:
        line = "muster.tff: a context built from an executor factory runs on that factory's workers, such as TFF's own"
        print(f"{line}, and not on Muster", file=sys.stderr)

    @functools.wraps(initialize)
    def announce_and_initialize(*arguments: Any, **named: Any) -> None:
        announce()
        initialize(*arguments, **named)

    context_type.__init__ = announce_and_initialize


def _take_over(options: Options, default_num_clients: int, fallback: bool) -> None:
    from muster.tff._context import AsyncContext, Context, Invoker, install
    from muster.tff._library import tff

    invoker = Invoker(options, fallback)
    install(Context(invoker, default_num_clients), options.get("seed"))

    # Many programs set a local context of their own, to give it a number of clients.
    def replace(backend: ModuleType, name: str, kind: type[Context] | type[AsyncContext]) -> None:
        def create(
            default_num_clients: int = default_num_clients,
            max_concurrent_computation_calls: int = -1,
            stream_structs: bool = False,
        ) -> Any:
            return kind(invoker, default_num_clients)

        def set_default(*arguments: Any, **named: Any) -> None:
            tff.framework.set_default_context(create(*arguments, **named))

        for module in backend, sys.modules[f"{backend.__name__}.execution_contexts"]:
            setattr(module, f"create_{name}_cpp_execution_context", create)
            setattr(module, f"set_{name}_cpp_execution_context", set_default)

    for backend, word in (tff.backends.native, "local"), (tff.backends.test, "test"):
        replace(backend, f"sync_{word}", Context)
        replace(backend, f"async_{word}", AsyncContext)
    _announce_other_contexts(tff.framework.AsyncExecutionContext)  # Each SyncExecutionContext makes one too.


class _Hook(importlib.abc.MetaPathFinder):
    def __init__(self, options: Options, default_num_clients: int, fallback: bool) -> None:
        self._settings = options, default_num_clients, fallback
        self._searching = False

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != _TFF or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec is None or spec.loader is None:
            return spec
        run_module = spec.loader.exec_module

        def run_and_take_over(module: ModuleType) -> None:
            run_module(module)
            _take_over(*self._settings)

        spec.loader.exec_module = run_and_take_over  # type: ignore[method-assign]
        return spec


def take_over_on_import(options: Options, default_num_clients: int, fallback: bool) -> None:
    """Waits for the program to import TFF, since it may first set variables that TensorFlow reads as it loads."""
    if _TFF in sys.modules:
        _take_over(options, default_num_clients, fallback)
    else:
        sys.meta_path.insert(0, _Hook(options, default_num_clients, fallback))
