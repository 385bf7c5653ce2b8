"""The options that say where computations run."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypedDict

from muster._errors import invalid

_MOST_THREADS = 4096


@dataclass(frozen=True)
class Tls:
    """PEM files: the CA that signed the other end's certificate, and this end's own certificate and key."""

    ca: str | os.PathLike[str]
    certificate: str | os.PathLike[str] | None = None
    key: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        if (self.certificate is None) != (self.key is None):
            raise invalid("a certificate and its key must be given together")


class Options(TypedDict, total=False):
    """Where computations run. With none of these, in this process."""

    workers: Iterable[str] | str | None
    """Run the clients on this pool, each HOST:PORT or unix:PATH. The server's work stays here."""
    address: str | None
    """Run everything on this worker. Only `tls` goes with it."""
    tls: Tls | None
    """For `workers` or `address`."""
    seed: int | None
    """Makes random draws repeat from run to run."""
    threads: int | None
    """Compute threads; by default one for each usable core."""
    data_root: str | os.PathLike[str] | None
    """The folder under which computations may read files; without it they read none.

    In a context of `muster.tff`, whose computations are the program's own, they read by default what this user can.
    """
    patience: float | None
    """Seconds to wait for one of `workers` when none is left; 5 by default."""
    device: str | None
    """A GPU to compute on: "cuda" or "opencl", with ":N" for another than the first. `muster.devices()` lists them."""
    device_memory: int | None
    """The most bytes to take on the GPU; by default three quarters of what it has."""
    precision: str | None
    """Of the GPU's products: "float32" by default, "tf32" or "bfloat16"."""
    allow_cpu: bool | None
    """Run on the CPU the steps that the GPU cannot. By default they are an error."""
    flags: Sequence[str]
    """Flags for `muster worker`, such as "--max-memory=4G". With any, a private worker takes this process's place."""


def worker_list(options: Options) -> list[str]:
    workers = options.get("workers")
    if workers is None:
        return []
    listed = workers if isinstance(workers, str) else ",".join(workers)
    if not listed:
        raise invalid("`workers` is empty")
    return [address.strip() for address in listed.split(",")]


def checked(options: Options) -> Options:
    """A copy in which `workers` is a list. Raises `Error` for options that are wrong, or do not go together."""
    address = options.get("address")
    for name, value in options.items():
        if name not in Options.__annotations__:
            raise TypeError(f"{name!r} is not an option; there are {', '.join(Options.__annotations__)}")
        if address is not None and name not in ("address", "tls") and value not in (None, (), []):
            raise invalid(f"`{name}` is for a private worker or this process, and does not go with `address`")
    if address == "":
        raise invalid("the address '' is neither HOST:PORT nor unix:PATH")
    workers = worker_list(options)
    if options.get("tls") is not None and not workers and address is None:
        raise invalid("`tls` needs `workers` or `address`")
    seed, threads, patience = options.get("seed"), options.get("threads"), options.get("patience")
    if seed is not None and not 0 <= operator.index(seed) < 2**64:
        raise invalid(f"the seed {seed} is not from 0 to 2**64 - 1")
    if threads is not None and not 0 <= operator.index(threads) <= _MOST_THREADS:
        raise invalid(f"`threads` is {threads}, and must be from 1 to {_MOST_THREADS}")
    if patience is not None and not patience >= 0:
        raise invalid(f"`patience` is {patience}, and must be 0 or more")
    device_memory = options.get("device_memory")
    if device_memory is not None and not 0 < operator.index(device_memory) < 2**60:
        raise invalid(f"`device_memory` is {device_memory}, and must be a number of bytes above 0")
    device = options.get("device")
    data_root = options.get("data_root")
    if data_root and not os.path.isdir(data_root):
        raise invalid(f"the data root {os.fspath(data_root)!r} is not a folder")
    # The device may be PyTorch's, which prints as its name.
    return {**options, "workers": workers or None, "device": None if device is None else str(device)}
