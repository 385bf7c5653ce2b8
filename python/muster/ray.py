"""Starts Muster's workers as Ray actors. Every node needs this package."""

from __future__ import annotations

import itertools
import os
import random
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

import ray
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from muster import _process
from muster._errors import Error, invalid, unavailable
from muster._options import Tls

__all__ = ["Pool", "start_pool"]

# Above Ray's own ports, and below those that Linux gives to outgoing connections: one of these could take a dead
# worker's port before it is back.
_PORTS = range(20_000, 32_768)
_REBIND_SECONDS = 10
_PORTS_PER_WORKER = 8


def _host(local: bool) -> str:
    return "127.0.0.1" if local else str(ray.util.get_node_ip_address())


def _is_free(host: str, port: int) -> bool:
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # As the worker does.
        try:
            probe.bind((host, port))
        except OSError:
            return False
    return True


def _free_ports(local: bool, candidates: list[int]) -> list[int]:
    host = _host(local)
    free = list(itertools.islice((port for port in candidates if _is_free(host, port)), _PORTS_PER_WORKER))
    if not free:
        raise unavailable(f"none of {len(candidates)} ports is free on {host}")
    return free


def _this_node() -> dict[str, Any]:
    here = ray.get_runtime_context().get_node_id()
    return dict(next(node for node in ray.nodes() if node["NodeID"] == here))


def _memory_share(cpus: int) -> int:
    """Of the memory that Ray has for this node's tasks, as much as `cpus` is of its CPUs."""
    resources = _this_node()["Resources"]
    return int(resources["memory"] * cpus / resources["CPU"])


class MusterWorker:
    """The actor. It and its worker die together, and Ray makes it again with the same arguments."""

    def __init__(self, local: bool, ports: list[int], cpus: int, flags: list[str]) -> None:
        """Takes the first of the ports that is free."""
        host = _host(local)
        if not any(flag.partition("=")[0] == "--max-memory" for flag in flags):
            flags = [f"--max-memory={_memory_share(cpus)}", *flags]
        if ray.get_runtime_context().was_current_actor_reconstructed:
            # Drivers know the first port, and the worker before this one may hold it for a moment yet.
            deadline = time.monotonic() + _REBIND_SECONDS
            while not _is_free(host, ports[0]) and time.monotonic() < deadline:
                time.sleep(0.2)
        self._failure: str | None = None
        for port in ports:
            self._address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
            try:
                self._worker = _process.start_worker([f"--listen={self._address}", *flags])
            except Error as error:
                self._failure = error.details()
                if _is_free(host, port):  # Then another port would not help.
                    return
            else:
                self._failure = None
                threading.Thread(target=self._end_with_worker, daemon=True).start()
                return

    def _end_with_worker(self) -> None:
        self._worker.wait(None)
        print(self._worker.obituary(), flush=True)
        os._exit(1)

    def describe(self) -> tuple[str, str | None]:
        """Its address, and why it could not start."""
        return self._address, self._failure


class Pool:
    """Workers on Ray. Give it as `workers=`, or `str(pool)` as `--workers`. They end with `close`, or the job."""

    def __init__(self, group: Any, timeout: float) -> None:
        self._group = group
        self._timeout = timeout
        self.actors: list[Any] = []

    @property
    def addresses(self) -> list[str]:
        """Waits for any worker that is restarting. It keeps its address, unless its node is lost or its port taken."""
        try:
            described = ray.get([actor.describe.remote() for actor in self.actors], timeout=self._timeout)
        except ray.exceptions.GetTimeoutError:
            raise unavailable(f"Ray did not start every worker within {self._timeout:g} s") from None
        for address, failure in described:
            if failure is not None:
                raise unavailable(f"{failure} [worker {address}]")
        return [address for address, _ in described]

    def __iter__(self) -> Iterator[str]:
        return iter(self.addresses)

    def __len__(self) -> int:
        return len(self.actors)

    def __str__(self) -> str:
        return ",".join(self.addresses)

    def close(self) -> None:
        """Stops the workers, and frees their CPUs."""
        if self._group is not None and ray.is_initialized():
            for actor in self.actors:
                ray.kill(actor, no_restart=True)
            remove_placement_group(self._group)
        self._group, self.actors = None, []

    def __enter__(self) -> Pool:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _bundle(n: int, cpus: int, local: bool) -> dict[str, float]:
    if not local:
        return {"CPU": cpus}
    node = _this_node()
    has = node["Resources"].get("CPU", 0)
    if has < n * cpus:
        raise invalid(
            f"{n} workers need {n * cpus} CPUs, and this node has {has:g}; "
            "to use other nodes, give `tls` or `insecure=True`"
        )
    return {"CPU": cpus, f"node:{node['NodeManagerAddress']}": 0.001}


def _security_flags(tls: Tls | None, insecure: bool) -> list[str]:
    if tls is None:
        return ["--insecure"] if insecure else []
    if tls.certificate is None:
        raise invalid("workers need a certificate and its key")
    return [f"--tls-client-ca={tls.ca}", f"--tls-cert={tls.certificate}", f"--tls-key={tls.key}"]


def start_pool(
    n: int,
    *,
    cpus: int = 1,
    tls: Tls | None = None,
    insecure: bool = False,
    flags: Sequence[str] = (),
    timeout: float = 120,
) -> Pool:
    """Starts `n` workers, each with `cpus` CPUs reserved and as many threads, and returns once all listen.

    They run on this node and listen on loopback, unless `tls` (files that every node has) or `insecure` lets them
    listen on the network. `flags` are further ones for `muster worker`. Raises `Error` if Ray has no room for them
    within `timeout` seconds, or if one cannot start. Like Ray's own calls, it starts Ray if `ray.init` was not called.
    """
    most = len(_PORTS) // _PORTS_PER_WORKER
    if not 0 < n <= most or cpus < 1:
        raise invalid(f"a pool has 1 to {most} workers of at least one CPU, and not {n} of {cpus}")
    local = tls is None and not insecure
    flags = [f"--threads={cpus}", *_security_flags(tls, insecure), *flags]
    if not ray.is_initialized():
        ray.init()
    # A bundle keeps a worker's CPUs, and so its node and address, while it restarts.
    group = placement_group([_bundle(n, cpus, local)] * n, strategy="SPREAD")
    pool = Pool(group, timeout)
    try:
        if not group.wait(timeout):
            raise unavailable(f"Ray did not find {n} times {cpus} free CPUs within {timeout:g} s")
        places = [
            {"num_cpus": cpus, "scheduling_strategy": PlacementGroupSchedulingStrategy(group, index)}
            for index in range(n)
        ]
        candidates = random.SystemRandom().sample(_PORTS, len(_PORTS))
        choose = ray.remote(_free_ports)
        ports = ray.get([choose.options(**place).remote(local, candidates[i::n]) for i, place in enumerate(places)])
        actor = ray.remote(max_restarts=-1, max_task_retries=-1)(MusterWorker)
        pool.actors = [actor.options(**place).remote(local, its, cpus, flags) for place, its in zip(places, ports)]
        _ = pool.addresses
    except BaseException:
        pool.close()
        raise
    return pool
