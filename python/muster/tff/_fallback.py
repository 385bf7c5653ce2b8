"""Runs on TFF's own worker what Muster cannot."""

from __future__ import annotations

import concurrent.futures
import contextlib
import os
import re
import sys
import threading
import warnings
import weakref
from pathlib import Path
from typing import Any

import grpc

from muster import _core
from muster._backends import PrivateWorker
from muster._errors import Error
from muster._process import Process
from muster.tff._arguments import Argument, Call, Tuple
from muster.tff._compiler import Compiled
from muster.tff._library import computation_pb2, executor_pb2, executor_pb2_grpc, tf, tff

_CALLER_LEVEL = 6  # From `announce` up to the program that called the computation.
_TIDYING_SECONDS = 2

# Cancelling it cancels an invocation from another thread.
Cancellation = concurrent.futures.Future[None]


def _start_stock_worker(socket: str) -> Process:
    launcher = Path(__file__).with_name("_stock_worker.py")
    program = Path(tff.__file__).parent / "data" / "worker_binary"
    return Process([sys.executable, "-I", "-S", str(launcher), str(os.getpid()), str(program), socket])


class _StockClient:
    """Calls TFF's worker with TFF's own messages, since Muster may be unable even to read the computation.

    TFF's own client would not do: it cannot be cancelled, and tries for ever if the worker has died.
    """

    def __init__(self, address: str) -> None:
        options = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
        self._channel = grpc.insecure_channel(address, options)
        self._stub = executor_pb2_grpc.ExecutorGroupStub(self._channel)

    def evaluate(self, compiled: Compiled, argument: Argument | None, clients: int, cancellation: Cancellation) -> Any:
        """Gives the result's Value message."""
        cardinality = executor_pb2.Cardinality(placement={"uri": "clients"}, cardinality=clients)
        try:
            # The worker gives all who ask for these cardinalities the same executor.
            executor = self._stub.GetExecutor(executor_pb2.GetExecutorRequest(cardinalities=[cardinality])).executor
            with contextlib.closing(_Invocation(self._stub, executor)) as invocation:
                return invocation.compute(compiled, argument, cancellation)
        except grpc.RpcError as error:
            raise Error(error.code(), error.details() or "TFF's worker gave no reason") from None

    def close(self) -> None:
        self._channel.close()


class _Invocation:
    """The values that one call makes on TFF's worker."""

    def __init__(self, stub: Any, executor: Any) -> None:
        self._stub = stub
        self._executor = executor
        self._made: list[Any] = []

    def compute(self, compiled: Compiled, argument: Argument | None, cancellation: Cancellation) -> Any:
        message = executor_pb2.Value(computation=computation_pb2.Computation.FromString(compiled.serialized))
        result = self._call(self._create("CreateValue", value=message), argument)
        call = self._stub.Compute.future(executor_pb2.ComputeRequest(executor=self._executor, value_ref=result))
        cancellation.add_done_callback(lambda _: call.cancel())
        try:
            return call.result().value
        finally:
            call.cancel()  # Ctrl-C may have ended the wait.

    def close(self) -> None:
        request = executor_pb2.DisposeRequest(executor=self._executor, value_ref=self._made)
        with contextlib.suppress(grpc.RpcError, ValueError):  # The worker or the channel has gone, and the values too.
            self._stub.Dispose(request, timeout=_TIDYING_SECONDS)

    def _build(self, argument: Argument) -> Any:
        if isinstance(argument, Call):
            return self._call(self._build(argument.function), argument.argument)
        if isinstance(argument, Tuple):
            return self._create("CreateStruct", element=[{"value_ref": self._build(one)} for one in argument.elements])
        return self._create("CreateValue", value=executor_pb2.Value.FromString(argument.serialize()))

    def _call(self, function: Any, argument: Argument | None) -> Any:
        built = None if argument is None else self._build(argument)
        return self._create("CreateCall", function_ref=function, argument_ref=built)

    def _create(self, method: str, **fields: Any) -> Any:
        request = getattr(executor_pb2, f"{method}Request")(executor=self._executor, **fields)
        self._made.append(getattr(self._stub, method)(request).value_ref)
        return self._made[-1]


def _missing_ops(computation: Compiled) -> set[str]:
    """A worker's refusal names only those of the first graph that it cannot run."""
    ops: set[str] = set()

    def visit(block: Any) -> tuple[Any, bool]:
        if isinstance(block, tff.framework.CompiledComputation):
            graph = tf.compat.v1.GraphDef.FromString(block.proto.tensorflow.graph_def.value)
            functions = {function.signature.name: function.node_def for function in graph.library.function}
            ops.update({node.op for nodes in (graph.node, *functions.values()) for node in nodes} - functions.keys())
        return block, False

    tree = tff.framework.ComputationBuildingBlock.from_proto(
        computation_pb2.Computation.FromString(computation.serialized)
    )
    tff.framework.transform_postorder(tree, visit)
    return ops - set(_core.op_names())


class Fallback:
    """TFF's worker starts when it is first needed."""

    def __init__(self) -> None:
        self.worker = PrivateWorker(_start_stock_worker, _StockClient)
        self._lock = threading.Lock()
        self._announced: weakref.WeakSet[Compiled] = weakref.WeakSet()
        # Those that Muster need not be asked about again. Any other was refused for an op in its argument.
        self.beyond_muster: weakref.WeakSet[Compiled] = weakref.WeakSet()

    def announce(self, computation: Compiled, refusal: Error) -> None:
        """Warns, once for each computation."""
        with self._lock:
            if computation in self._announced:
                return
            self._announced.add(computation)
        cause, missing = refusal.details(), _missing_ops(computation)
        named = set(re.findall(r"\w+", cause))
        if missing & named:
            self.beyond_muster.add(computation)
        also = f". Muster also lacks {', '.join(sorted(missing - named))}" if missing - named else ""
        warnings.warn(f"a computation runs on TFF's own worker, because {cause}{also}", stacklevel=_CALLER_LEVEL)
