"""Calls to a Muster server, as bytes."""

from __future__ import annotations

import concurrent.futures
import math
import os
import time
from pathlib import Path
from typing import Any

import grpc

from muster import _wire
from muster._errors import Error, invalid, unavailable
from muster._options import Tls as Tls
from muster._wire import Rope

_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    ("grpc.use_local_subchannel_pool", 1),
    # A server that is frozen or cut off is noticed within 20 s, and an address that is silent within 4 s.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.min_reconnect_backoff_ms", 4_000),
]

# A connection is checked before a call if it has been idle for longer than a server needs to restart. On a slow
# network it must also have been idle for several round trips, so that checking takes little of the time.
_SHORTEST_RESTART_SECONDS = 0.005
_IDLE_ROUND_TRIPS = 4
_CHECKING_SECONDS = 1


def _target(address: str) -> str:
    if address.startswith("unix:"):
        return address
    host, _, port = address.rpartition(":")
    if not host or "," in host or "/" in host or not port.isdecimal() or not 0 < int(port) < 2**16:
        raise invalid(f"the address {address!r} is neither HOST:PORT nor unix:PATH")
    return f"dns:///{address}"


class Channel:
    """Safe on any thread. Every failure is an `Error`."""

    def __init__(self, address: str, service: str, tls: Tls | None = None) -> None:
        self._address = address
        self._target = _target(address)
        self._service = service
        self._credentials = None
        if tls is not None:
            files = (None if file is None else Path(file).read_bytes() for file in (tls.ca, tls.key, tls.certificate))
            self._credentials = grpc.ssl_channel_credentials(*files)
        self._process = os.getpid()
        self._closed = False
        self._channel = self._connect()
        self._last_used = math.inf
        self._round_trip: float | None = None  # The shortest so far.

    def _connect(self) -> Any:
        if self._credentials is None:
            return grpc.insecure_channel(self._target, _OPTIONS)
        return grpc.secure_channel(self._target, self._credentials, _OPTIONS)

    def call(self, method: str, request: Rope, timeout: float | None = None) -> bytes:
        """For a request that is answered at once."""
        joined = self._join(request)
        timeout = self._prepare(timeout)
        try:
            response: bytes = self._method(method)(joined, timeout=timeout)
        except grpc.RpcError as error:
            raise self.explain(error) from None
        finally:
            self._last_used = time.monotonic()
        return response

    def start(self, method: str, request: Rope, timeout: float | None = None) -> Any:
        """Gives gRPC's future, for `finish`."""
        joined = self._join(request)
        timeout = self._prepare(timeout)
        return self._method(method).future(joined, timeout=timeout)

    def finish(self, call: Any) -> bytes:
        """Waits for the response. Whatever ends the wait, Ctrl-C above all, cancels the call."""
        try:
            response: bytes = call.result()
        except grpc.RpcError as error:
            raise self.explain(error) from None
        except grpc.FutureCancelledError:
            raise concurrent.futures.CancelledError from None
        finally:
            call.cancel()
            self._last_used = time.monotonic()
        return response

    def explain(self, error: Any) -> Error:
        if isinstance(error, Error):
            return error
        if error.code() != grpc.StatusCode.UNAVAILABLE:
            return Error(error.code(), error.details() or "the server gave no reason")
        self._reconnect()
        return unavailable(f"{error.details()} [server {self._address}]")

    def close(self) -> None:
        self._closed = True
        if os.getpid() == self._process:
            self._channel.close()

    def _prepare(self, timeout: float | None) -> float | None:
        """Makes sure of the connection, and gives what is left of the timeout."""
        if os.getpid() != self._process:
            raise RuntimeError("a connection to Muster cannot be used after a fork; start processes with 'spawn'")
        if self._closed:
            raise RuntimeError("the connection to Muster is closed")
        start = time.monotonic()
        if start - self._last_used > max(_SHORTEST_RESTART_SECONDS, _IDLE_ROUND_TRIPS * (self._round_trip or 0)):
            self._replace_if_dead(_CHECKING_SECONDS if timeout is None else min(_CHECKING_SECONDS, timeout / 2))
        self._last_used = time.monotonic()
        return None if timeout is None else timeout - (self._last_used - start)

    def _replace_if_dead(self, timeout: float) -> None:
        """gRPC does not read an idle connection, so it would find that the server has gone only by losing a call.

        That call could not be sent again, since it may have run. So a health check, which does nothing, goes first.
        """
        start = time.monotonic()
        try:
            self._channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=timeout)
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.UNAVAILABLE:
                self._reconnect()
            if error.code() != grpc.StatusCode.UNIMPLEMENTED:  # The answer of TFF's own worker.
                return
        self._round_trip = min(time.monotonic() - start, self._round_trip or math.inf)

    def _reconnect(self) -> None:
        if not self._closed:
            self._channel = self._connect()  # The old one would fail without trying, until its back-off ends.

    def _method(self, name: str) -> Any:
        return self._channel.unary_unary(f"/{self._service}/{name}")

    @staticmethod
    def _join(request: Rope) -> bytes:
        size = _wire.size(request)
        if size > _wire.MOST_BYTES:
            details = f"the arguments take {size >> 20} MiB, and a call from Python can carry {_wire.MOST_BYTES >> 20}"
            raise Error(grpc.StatusCode.RESOURCE_EXHAUSTED, details)
        return b"".join(request)
