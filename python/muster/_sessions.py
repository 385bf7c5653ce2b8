"""Invocations on a worker.

They use its ExecutorGroup service, which returns a sequence in whichever form the caller sends: a dataset graph for
TensorFlow, or a list of elements for NumPy.
"""

from __future__ import annotations

import collections
import concurrent.futures
import contextlib
import threading
import weakref
from dataclasses import dataclass
from typing import Union

import grpc

from muster import _values, _wire
from muster._channel import Channel, Tls
from muster._core import Computation
from muster._errors import Error
from muster._wire import Message, Rope

_SERVICE = "tensorflow_federated.v0.ExecutorGroup"
_MOST_SESSIONS = 32
_TIDYING_SECONDS = 2


@dataclass(frozen=True)
class Call:
    function: Expression
    argument: Expression | None


@dataclass(frozen=True)
class Tuple:
    elements: list[Expression]


# A rope is a Value message. A computation is uploaded once to each session, and stays while the object lives.
Expression = Union[Rope, Computation, Call, Tuple]
# Cancelling it cancels an invocation from another thread.
Cancellation = concurrent.futures.Future[None]


class _Session:
    """The worker's executor for one number of clients."""

    def __init__(self, channel: Channel, clients: int, sample: Rope) -> None:
        self._channel = channel
        cardinality = _wire.nested(1, _wire.text(1, "clients")) + _wire.number(2, clients)
        self.id = self._create("GetExecutor", _wire.nested(1, cardinality))
        self._uploading = threading.Lock()
        self._functions: weakref.WeakKeyDictionary[Computation, Rope] = weakref.WeakKeyDictionary()
        self._unwanted: collections.deque[Rope] = collections.deque()
        self._unwanted.append(self._create_value(sample))

    def evaluate(self, expression: Expression, cancellation: Cancellation | None) -> bytes:
        made: list[Rope] = []
        try:
            request = _wire.nested(1, self._build(expression, made)) + _wire.nested(2, self.id)
            call = self._channel.start("Compute", request)
            if cancellation is not None:
                cancellation.add_done_callback(lambda _: call.cancel())
            return self._channel.finish(call)
        except Error as error:
            if error.code() == grpc.StatusCode.UNAVAILABLE:
                self._unwanted.extend(made)
                made.clear()
            raise
        finally:
            if made:
                self._dispose(made)

    def _build(self, expression: Expression, made: list[Rope]) -> Rope:
        if isinstance(expression, Computation):
            return self._upload(expression)
        if isinstance(expression, Call):
            request = _wire.nested(1, self._build(expression.function, made))
            if expression.argument is not None:
                request += _wire.nested(2, self._build(expression.argument, made))
            made.append(self._create("CreateCall", request + _wire.nested(3, self.id)))
        elif isinstance(expression, Tuple):
            request = _wire.nested(3, self.id)
            for element in expression.elements:
                request += _wire.nested(1, _wire.nested(2, self._build(element, made)))
            made.append(self._create("CreateStruct", request))
        else:
            made.append(self._create_value(expression))
        return made[-1]

    def _upload(self, function: Computation) -> Rope:
        with self._uploading:
            if function not in self._functions:
                ref = self._create_value(_wire.nested(_values.COMPUTATION, [function.serialized]))
                self._functions[function] = ref
                weakref.finalize(function, self._unwanted.append, ref).atexit = False
            return self._functions[function]

    def _create_value(self, value: Rope) -> Rope:
        return self._create("CreateValue", _wire.nested(2, self.id) + _wire.nested(1, value))

    def _create(self, method: str, request: Rope) -> Rope:
        return [bytes(Message(self._channel.call(method, request)).view(1))]

    def _dispose(self, refs: list[Rope]) -> None:
        with contextlib.suppress(IndexError):
            while True:
                refs.append(self._unwanted.pop())
        request = [piece for ref in refs for piece in _wire.nested(1, ref)]
        with contextlib.suppress(Error, RuntimeError):  # The session has gone, and its values with it.
            self._channel.call("Dispose", request + _wire.nested(2, self.id), _TIDYING_SECONDS)


class Sessions:
    """Keeps a session for each of the latest numbers of clients. Safe on any thread."""

    def __init__(self, address: str, tls: Tls | None, sample: Rope) -> None:
        """`sample` is a value with a tensor and a sequence, in the forms that results are to have."""
        self._channel = Channel(address, _SERVICE, tls)
        self._sample = sample
        self._lock = threading.Lock()
        self._open: collections.OrderedDict[int, _Session] = collections.OrderedDict()
        self._abandoned: collections.deque[Rope] = collections.deque()

    def evaluate(self, expression: Expression, clients: int, cancellation: Cancellation | None) -> bytes:
        """Gives a message whose field 1 is the Value."""
        session = self.session(clients)
        try:
            return session.evaluate(expression, cancellation)
        except Error as error:
            if error.code() != grpc.StatusCode.FAILED_PRECONDITION:
                raise
        # The worker has restarted, or has ended a session that was idle.
        with self._lock:
            if self._open.get(clients) is session:
                del self._open[clients]
        return self.session(clients).evaluate(expression, cancellation)

    def session(self, clients: int) -> _Session:
        with self._lock:
            if clients not in self._open:
                self._end_abandoned()
                session = self._open[clients] = _Session(self._channel, clients, self._sample)
                weakref.finalize(session, self._abandoned.append, session.id).atexit = False
            self._open.move_to_end(clients)
            if len(self._open) > _MOST_SESSIONS:
                self._open.popitem(last=False)
            return self._open[clients]

    def close(self, *, end_sessions: bool) -> None:
        if end_sessions:
            self._abandoned.extend(session.id for session in list(self._open.values()))
            self._end_abandoned()
        self._channel.close()

    def _end_abandoned(self) -> None:
        with contextlib.suppress(IndexError, Error, RuntimeError):
            while True:
                self._channel.call("DisposeExecutor", _wire.nested(1, self._abandoned.pop()), _TIDYING_SECONDS)
