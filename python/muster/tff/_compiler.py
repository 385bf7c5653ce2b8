"""Compiles each of TFF's computations once."""

from __future__ import annotations

import functools
import hashlib
import weakref
from typing import Any

from muster._core import Computation
from muster.tff._cache import IdentityCache
from muster.tff._library import tff

_MOST_BYTES = 512 << 20


class Compiled:
    """A computation as TFF's default context would send it to its worker."""

    def __init__(self, serialized: bytes) -> None:
        self.serialized = serialized

    @functools.cached_property
    def parsed(self) -> Computation:
        """Raises `Error` if Muster cannot read it, as for a constant of a quantised dtype."""
        return Computation(self.serialized)


# TFF's own cache hashes a computation by serialising it, on every call.
_by_identity: IdentityCache[Compiled] = IdentityCache(_MOST_BYTES)
_by_content: weakref.WeakValueDictionary[bytes, Compiled] = weakref.WeakValueDictionary()


def _serialize(computation: Any) -> bytes:
    return bytes(tff.framework.serialize_computation(computation).SerializeToString(deterministic=True))


def compile_computation(computation: Any) -> Compiled:
    compiled = _by_identity.get(computation)
    if compiled is not None:
        return compiled
    if not isinstance(computation, tff.framework.ConcreteComputation):
        raise TypeError(f"expected a tff.Computation whose parameter has a type, but got {type(computation).__name__}")
    digest = hashlib.sha256(_serialize(computation)).digest()
    compiled = _by_content.get(digest)
    if compiled is None:
        compiled = Compiled(_serialize(tff.backends.native.desugar_and_transform_to_native(computation)))
        _by_content[digest] = compiled
    _by_identity.put(computation, compiled, len(compiled.serialized))
    return compiled
