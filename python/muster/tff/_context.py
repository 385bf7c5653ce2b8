"""TFF's contexts, on Muster."""

from __future__ import annotations

import asyncio
import concurrent.futures
import functools
from typing import Any

import grpc

from muster import _backends, _core
from muster._errors import Error, invalid
from muster._options import Options
from muster.tff import _arguments
from muster.tff._arguments import Argument
from muster.tff._compiler import Compiled, compile_computation
from muster.tff._fallback import Cancellation, Fallback
from muster.tff._library import executor_pb2, tf, tff


def _decode(message: Any, wanted: Any) -> Any:
    value, _ = tff.framework.deserialize_value(message, wanted)
    return tff.tensorflow.transform_result(tff.types.type_to_py_container(value, wanted))


class Invoker:
    """Runs computations for one or more contexts. Unless `start` is called, it connects with the first of them."""

    def __init__(self, options: Options, fallback: bool) -> None:
        if fallback and options.get("data_root"):
            raise invalid("`fallback` does not go with `data_root`, since TFF's own worker reads any file")
        if options.get("address") is None and not options.get("data_root"):
            # The computations are the program's own, so they read what the program can, as on TFF's worker.
            options = {**options, "data_root": "/"}
        self._backend = _backends.choose(options)
        self._fallback = Fallback() if fallback else None

    def start(self) -> None:
        self._backend.run(_core.Runtime.connect)

    def invoke(self, comp: Any, arg: Any, default_num_clients: int, cancellation: Cancellation | None = None) -> Any:
        compiled = compile_computation(comp)
        signature = comp.type_signature
        counted = None if arg is None else _arguments.count_clients(arg, signature.parameter)
        clients = default_num_clients if counted is None else counted
        argument = None if arg is None else _arguments.encode(arg, signature.parameter)
        try:
            result = self._evaluate(compiled, argument, clients, cancellation or Cancellation())
        except Error as error:
            raise error.with_traceback(None) from None  # Our own frames would only bury the cause.
        return _decode(result, signature.result)

    def _evaluate(self, compiled: Compiled, argument: Argument | None, clients: int, cancellation: Cancellation) -> Any:
        """Gives TFF's Value message."""
        if self._fallback is None:
            return self._on_muster(compiled, argument, clients, cancellation)
        if compiled not in self._fallback.beyond_muster:
            try:
                return self._on_muster(compiled, argument, clients, cancellation)
            except Error as error:
                if error.code() != grpc.StatusCode.UNIMPLEMENTED:
                    raise
                self._fallback.announce(compiled, error)
        return self._fallback.worker.run(lambda stock: stock.evaluate(compiled, argument, clients, cancellation))

    def _on_muster(
        self, compiled: Compiled, argument: Argument | None, clients: int, cancellation: Cancellation
    ) -> Any:
        function, stop = compiled.parsed, _core.Cancellation()
        cancellation.add_done_callback(lambda _: stop.cancel())
        result = self._backend.run(lambda native: _core.invoke_on_value(native, function, argument, clients, stop))
        return executor_pb2.Value.FromString(result.serialize())

    def close(self) -> None:
        self._backend.close()
        if self._fallback is not None:
            self._fallback.worker.close()


class Context(tff.framework.SyncContext):  # type: ignore[misc]
    """Safe on any thread, although TFF has each thread install its own context."""

    def __init__(self, invoker: Invoker, default_num_clients: int) -> None:
        self._invoker = invoker
        self._default_num_clients = default_num_clients

    def invoke(self, comp: Any, arg: Any) -> Any:
        """Raises `muster.Error` if the computation or the worker fails. Ctrl-C cancels the work."""
        return self._invoker.invoke(comp, arg, self._default_num_clients)

    def close(self) -> None:
        """Cancels the calls in progress, and ends any private worker, as collecting the context or exiting does."""
        self._invoker.close()


class AsyncContext(tff.framework.AsyncContext):  # type: ignore[misc]
    """Runs invocations in the order of their arrival, each on all of Muster's threads."""

    def __init__(self, invoker: Invoker, default_num_clients: int) -> None:
        self._invoker = invoker
        self._default_num_clients = default_num_clients
        self._thread = concurrent.futures.ThreadPoolExecutor(1, "muster context")

    async def invoke(self, comp: Any, arg: Any) -> Any:
        """As `Context.invoke`. Cancelling the task cancels the work."""
        if asyncio.iscoroutine(arg):
            arg = await arg
        cancellation = Cancellation()
        invoke = functools.partial(self._invoker.invoke, comp, arg, self._default_num_clients, cancellation)
        try:
            return await asyncio.wrap_future(self._thread.submit(invoke))
        finally:
            cancellation.cancel()

    def close(self) -> None:
        """As `Context.close`."""
        self._invoker.close()
        self._thread.shutdown(wait=False)


def install(context: Context, seed: int | None) -> None:
    tff.framework.set_default_context(context)
    if seed is not None:
        tf.keras.utils.set_random_seed(int(seed) % 2**32)
