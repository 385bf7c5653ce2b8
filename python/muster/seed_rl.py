"""SEED RL's `grpc.python.ops` on Muster's function server. It needs TensorFlow.

Write `from muster import seed_rl as grpc` in place of `from seed_rl.grpc.python import ops as grpc`, in the learner
and in the actors. Programs match SEED RL's error messages, so the messages here have its wording.
"""

from __future__ import annotations

import contextlib
import itertools
import logging
import time
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import grpc
import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import struct_pb2
from tensorflow.python.eager import cancellation, context, execute
from tensorflow.python.saved_model import nested_structure_coder

from muster import _core, _errors, _functions, _server
from muster._options import Tls

__all__ = ["Client", "Server"]

# A served function that lists the others. Muster's own types cannot tell a list from a tuple or a named tuple.
_CATALOG = "muster.seed_rl.catalog"

_RETRY_SECONDS = 0.2
_QUIET_SECONDS = 10  # A client that has waited this long for its server says so.

# A Python function inside a graph fails with these codes by raising these exceptions.
_GRAPH_EXCEPTIONS = {
    grpc.StatusCode.INVALID_ARGUMENT: ValueError,
    grpc.StatusCode.OUT_OF_RANGE: StopIteration,
    grpc.StatusCode.RESOURCE_EXHAUSTED: MemoryError,
    grpc.StatusCode.UNIMPLEMENTED: NotImplementedError,
}


@contextlib.contextmanager
def _as_tf_errors() -> Iterator[None]:
    try:
        yield
    except _errors.Error as error:
        kind = tf.compat.v1.errors.exception_type_from_error_code(error.code().value[0])
        raise kind(None, None, error.details()) from None


def _text(shape: Iterable[int | None]) -> str:
    return f"[{','.join('?' if size is None else str(size) for size in shape)}]"


def _types(specs: Sequence[tf.TensorSpec]) -> str:
    return ",".join(
        str(
            _core.Type.tensor(
                "str" if spec.dtype == tf.string else spec.dtype.name,
                None if spec.shape.rank is None else spec.shape.as_list(),
            )
        )
        for spec in specs
    )


def _check_addresses(addresses: Any, name: str, rank: int) -> Any:
    if not tf.executing_eagerly():
        raise ValueError("Only eager mode is currently supported.")
    tensor = tf.convert_to_tensor(addresses, tf.string)
    if tensor.shape.rank != rank:
        raise _errors.invalid(f"{name} must be a {'vector' if rank else 'scalar'}, got shape: {_text(tensor.shape)}")
    return tensor.numpy()


class _Signature(NamedTuple):
    inputs: list[tf.TensorSpec]
    outputs: Any  # The function's own nest, with a TensorSpec for each tensor.
    batch_size: int  # 0 if it is not batched.

    def flat_outputs(self) -> list[tf.TensorSpec]:
        return [spec for spec in tf.nest.flatten(self.outputs) if spec is not None]

    def pack(self, tensors: Iterable[tf.Tensor]) -> Any:
        rest = iter(tensors)
        return tf.nest.map_structure(lambda spec: None if spec is None else next(rest), self.outputs)


def _why_not_batched(signature: _Signature) -> str | None:
    if not signature.inputs:
        return "Function must have at least one input when batched=True"
    if not all(spec.shape.rank for spec in signature.inputs):
        return "All inputs must at least be rank 1 when batched=True"
    size = signature.inputs[0].shape[0]
    if not size or any(spec.shape[0] != size for spec in signature.inputs):
        return "All inputs must have the same first dimension when batched=True, and it must be known"
    for spec in signature.flat_outputs():
        if spec.shape.rank == 0:
            return "All outputs must at least be rank 1 when batched=True"
        if spec.shape.rank is not None and spec.shape[0] not in (None, size):
            return _other_batch_size(size, spec.shape[0])
    return None


def _other_batch_size(expected: int, found: int) -> str:
    return (
        f"All outputs must have the same batch size as the inputs when batched=True, expected: {expected} was: {found}"
    )


def _signature_of(function: Any, batched: bool | None) -> _Signature:
    if getattr(function, "input_signature", None) is None:
        raise ValueError("tf.function must have input_signature set.")

    def spec_of(leaf: Any) -> tf.TensorSpec | None:
        if isinstance(leaf, (tf.Tensor, tf.TensorSpec)):
            return tf.TensorSpec(leaf.shape, leaf.dtype)
        if leaf is not None:
            raise _errors.invalid(f"{function.__name__} must take and return tensors, and not {type(leaf).__name__}")
        return None

    inputs = [spec_of(leaf) for leaf in tf.nest.flatten(function.input_signature)]
    outputs = tf.nest.map_structure(spec_of, function.get_concrete_function().structured_outputs)
    signature = _Signature(inputs, outputs, batch_size=0)
    obstacle = _why_not_batched(signature)
    if batched and obstacle:
        raise _errors.invalid(obstacle)
    if obstacle or (batched is not None and not batched):
        return signature
    return signature._replace(batch_size=signature.inputs[0].shape[0])


class _Runs:
    """Runs tf.functions so that they can be cancelled, since one may wait on a queue for ever."""

    def __init__(self) -> None:
        # Each run has a manager of its own, because a function that fails cancels its manager.
        self._managers: set[Any] = set()
        self.allowed = True

    def run(self, concrete: Any, inputs: list[tf.Tensor]) -> list[tf.Tensor]:
        manager = cancellation.CancellationManager()
        self._managers.add(manager)
        try:
            # This comes after `add`, so that a `cancel` on another thread either is seen here or sees the manager.
            if not self.allowed:
                manager.start_cancel()
            # The manager's own `get_cancelable_function` sets a global variable, and would so also cancel whatever
            # the learner runs on its other threads.
            eager = context.context()
            attrs = tuple(itertools.chain(*eager.function_call_options.as_attrs().items()))
            name, inputs = concrete.name.decode(), inputs + concrete.captured_inputs
            return execute.execute_with_cancellation(name, len(concrete.outputs), inputs, attrs, eager, manager) or []
        finally:
            self._managers.remove(manager)

    def cancel(self) -> None:
        """Cancels those in progress, and any that start before `allowed` is set again."""
        self.allowed = False
        for manager in self._managers.copy():
            manager.start_cancel()


class _Served:
    """The tf.functions of one name, which take turns."""

    def __init__(self, functions: list[Any], signature: _Signature, runs: _Runs) -> None:
        self._functions = functions  # A concrete function does not keep its variables alive.
        self._turns = itertools.cycle([function.get_concrete_function() for function in functions])
        self._signature = signature
        self._runs = runs

    def __call__(self, *arrays: Any) -> list[Any]:
        inputs = [tf.convert_to_tensor(array, spec.dtype) for array, spec in zip(arrays, self._signature.inputs)]
        try:
            outputs = self._runs.run(next(self._turns), inputs)
        except tf.errors.OpError as error:
            raise _errors.from_status(error.error_code, error.message) from None
        size = self._signature.batch_size
        for output in outputs if size else []:
            if output.shape.rank == 0:
                raise _errors.invalid("Output must be at least rank 1 when batched=True")
            if output.shape[0] != size:
                raise _errors.invalid(_other_batch_size(size, output.shape[0]))
        return [output.numpy() for output in outputs]


def _stop(server: _server.Server, runs: _Runs) -> None:
    # In this order, so that callers hear "server closed", and not what a cancelled op says.
    server.shutdown()
    runs.cancel()


class Server:
    """Serves tf.functions. They share their variables and queues with the rest of the process."""

    def __init__(self, server_addresses: Any, *, tls: Tls | None = None, insecure: bool = False) -> None:
        """Takes a list of HOST:PORT or unix:PATH. One that other machines can reach needs `tls`, or `insecure`."""
        with _as_tf_errors():
            addresses = [address.decode() for address in _check_addresses(server_addresses, "server_addresses", 1)]
        self._server = _server.Server(addresses, tls=tls, insecure=insecure)
        self._runs = _Runs()
        self._started = False
        self._signatures: dict[str, _Signature] = {}
        signatures = self._signatures

        def list_functions() -> Any:
            return nested_structure_coder.encode_structure(signatures).SerializeToString()

        self._server.bind(list_functions, "() -> str", name=_CATALOG)
        weakref.finalize(self, _stop, self._server, self._runs)

    def bind(self, fn: Any, batched: bool | None = None) -> None:
        """Serves a tf.function with an `input_signature` under its name. Those of one name in a list take turns.

        If it is batched, a call of one row, or of a slice of rows, waits until a batch of the signature's leading size
        is full. By default it is batched if its inputs and outputs all have that size.
        """
        by_name: dict[str, list[Any]] = {}
        for function in fn if isinstance(fn, Iterable) else [fn]:
            by_name.setdefault(function.__name__, []).append(function)
        with _as_tf_errors():
            for name, functions in by_name.items():
                self._bind(name, functions, batched)

    def _bind(self, name: str, functions: list[Any], batched: bool | None) -> None:
        if name in self._signatures:
            raise _errors.invalid(f"Function '{name}' was bound twice.")
        signature, *others = (_signature_of(function, batched) for function in functions)
        if any(other != signature for other in others):
            raise _errors.invalid(f"The functions named '{name}' take turns, so they must have one signature.")
        nested_structure_coder.encode_structure(signature)  # If the nest cannot travel, this is the time to say so.
        text = f"({_types(signature.inputs)}) -> <{_types(signature.flat_outputs())}>"
        self._server.bind(_Served(functions, signature, self._runs), text, name=name, batched=signature.batch_size > 0)
        self._signatures[name] = signature

    def start(self) -> None:
        with _as_tf_errors():
            if not self._signatures:
                raise _errors.unavailable("No function was bound")
            if self._started:
                raise _errors.invalid("Server is already started")
            self._runs.allowed = True
            self._server.start()
        self._started = True

    def shutdown(self) -> None:
        """Fails every call with "server closed", and cancels the functions. The server may then be started again."""
        _stop(self._server, self._runs)
        self._started = False


def _check_arguments(signature: _Signature, tensors: Sequence[tf.Tensor]) -> None:
    """The server checks the same, in Muster's words."""
    specs = signature.inputs
    if len(tensors) != len(specs):
        raise _errors.invalid(f"Expects {len(specs)} arguments, but {len(tensors)} is provided")
    is_row = signature.batch_size > 0 and tensors[0].shape.rank != specs[0].shape.rank
    is_slice = signature.batch_size > 0 and not is_row and 0 < tensors[0].shape[0] < signature.batch_size
    for index, (tensor, spec) in enumerate(zip(tensors, specs)):
        given, wanted = tensor.shape, spec.shape[1:] if is_row else spec.shape
        expects = f"Expects arg[{index}] to"
        if wanted.rank not in (None, given.rank):
            raise _errors.invalid(f"{expects} have shape with {wanted.rank} dimension(s), but had shape {_text(given)}")
        if not (wanted[1:].is_compatible_with(given[1:]) if is_slice else wanted.is_compatible_with(given)):
            raise _errors.invalid(f"{expects} have shape {_text(wanted)} but had shape {_text(given)}")
        if is_slice and given[0] != (rows := tensors[0].shape[0]):
            raise _errors.invalid(f"{expects} start with the batching dimension {rows} but had shape {_text(given)}")
        if tensor.dtype != spec.dtype:
            raise _errors.invalid(f"{expects} be {spec.dtype.name} but {tensor.dtype.name} is provided")


class _Method:
    """One of a server's functions, as a client calls it."""

    def __init__(self, function: _functions.Function, signature: _Signature, closed_queue: Any) -> None:
        self._function = function
        self._signature = signature
        self._outputs = signature.flat_outputs()
        self._closed_queue = closed_queue

    @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
    def __call__(self, *inputs: Any) -> Any:
        tensors = [tf.convert_to_tensor(leaf) for leaf in tf.nest.flatten(inputs)]
        if not tf.executing_eagerly():
            return self._signature.pack(self._call_in_graph(tensors))
        with _as_tf_errors():
            return self._signature.pack(self._call(tensors))

    def _call(self, tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        _check_arguments(self._signature, tensors)
        arrays = self._function(*(tensor.numpy() for tensor in tensors))
        return [tf.convert_to_tensor(array, spec.dtype) for array, spec in zip(arrays, self._outputs)]

    def _call_in_graph(self, tensors: list[tf.Tensor]) -> list[tf.Tensor]:
        # No op can fail with UnavailableError. SEED RL's actors also reconnect after a CancelledError, and an op
        # fails with that if it puts anything on a closed queue. So `failures` has one element if the server is gone.
        def call(*arguments: tf.Tensor) -> list[Any]:
            try:
                return [np.zeros(0, bool), *self._call(arguments)]
            except _errors.Error as error:
                if error.code() not in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
                    raise _GRAPH_EXCEPTIONS.get(error.code(), RuntimeError)(error.details()) from None
                return [np.zeros(1, bool), *(tf.zeros([], spec.dtype) for spec in self._outputs)]

        failures, *outputs = tf.py_function(call, tensors, [tf.bool, *(spec.dtype for spec in self._outputs)])
        check = tf.raw_ops.QueueEnqueueManyV2(handle=self._closed_queue, components=[failures])
        with tf.control_dependencies([check]):
            outputs = [tf.identity(output) for output in outputs]
        for output, spec in zip(outputs, self._outputs):
            output.set_shape(self._static_shape(spec, tensors))
        return outputs

    def _static_shape(self, output: tf.TensorSpec, tensors: list[tf.Tensor]) -> tf.TensorShape:
        if not self._signature.batch_size:
            return output.shape
        if not tensors or tensors[0].shape.rank is None:
            return tf.TensorShape(None)
        is_row = tensors[0].shape.rank != self._signature.inputs[0].shape.rank
        return output.shape[1:] if is_row else tensors[0].shape[:1].concatenate(output.shape[1:])


def _connect(address: str, tls: Tls | None) -> tuple[_functions.Client, bytes]:
    """Waits for the server, however long it takes to start. Gives a client and the server's catalog."""
    warn_at = time.monotonic() + _QUIET_SECONDS
    while True:
        try:
            client = _functions.Client(address, tls=tls)
            return client, client[_CATALOG]()
        except _errors.Error as error:
            if error.code() != grpc.StatusCode.UNAVAILABLE:
                raise
            if time.monotonic() > warn_at:
                logging.getLogger(__name__).warning("Still waiting for the server: %s", error.details())
                warn_at = float("inf")
        time.sleep(_RETRY_SECONDS)


class Client:
    """Has a method for each of a server's functions, which also works inside a tf.function. Safe on any thread."""

    def __init__(self, server_address: Any, *, tls: Tls | None = None) -> None:
        """Waits until a `Server` answers at HOST:PORT or unix:PATH."""
        with _as_tf_errors():
            client, catalog = _connect(_check_addresses(server_address, "server_address", 0).decode(), tls)
        signatures = nested_structure_coder.decode_proto(struct_pb2.StructuredValue.FromString(catalog))
        # The queue's name appears in the error that it causes, and `tf.queue` would choose a name of its own.
        closed_queue = tf.raw_ops.FIFOQueueV2(component_types=[tf.bool], shapes=[[]], shared_name="server closed")
        tf.raw_ops.QueueCloseV2(handle=closed_queue, cancel_pending_enqueues=True)
        for name, signature in signatures.items():
            setattr(self, name, _Method(client[name], _Signature(*signature), closed_queue))
