from __future__ import annotations

import collections
import threading
import weakref
from typing import Generic, TypeVar

Value = TypeVar("Value")


class IdentityCache(Generic[Value]):
    """Keeps a value for an object while that lives. Beyond a total weight, the least recently used go first."""

    def __init__(self, most_weight: int) -> None:
        self._most_weight = most_weight
        self._weight = 0
        self._lock = threading.Lock()
        self._entries: collections.OrderedDict[int, tuple[weakref.ref[object], Value, int]] = collections.OrderedDict()
        # The collector may run while the lock is held, so its callbacks only leave word here.
        self._collected: collections.deque[int] = collections.deque()

    def get(self, key: object) -> Value | None:
        with self._lock:
            self._forget_collected()
            entry = self._entries.get(id(key))
            if entry is None:
                return None
            self._entries.move_to_end(id(key))
            return entry[1]

    def put(self, key: object, value: Value, weight: int) -> None:
        number, collected = id(key), self._collected
        with self._lock:
            self._forget_collected()
            if number in self._entries or weight > self._most_weight:
                return
            self._entries[number] = weakref.ref(key, lambda _: collected.append(number)), value, weight
            self._weight += weight
            while self._weight > self._most_weight:
                self._weight -= self._entries.popitem(last=False)[1][2]

    def _forget_collected(self) -> None:
        while self._collected:
            entry = self._entries.pop(self._collected.pop(), None)
            self._weight -= 0 if entry is None else entry[2]
