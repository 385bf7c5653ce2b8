"""The Python state that running a step may change: its modules' plain attributes, and the variables around it."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from muster.torch._variables import Variable, entry

# So many calls ahead is a counter moved, to see whether anything depends on it.
_FAR_AHEAD = 1_000_003


def _is_same(a: Any, b: Any) -> bool:
    if a is b or (isinstance(a, (int, float, str)) and type(a) is type(b) and a == b):
        return True
    if isinstance(a, dict) and isinstance(b, dict):
        a, b = list(a.values()), list(b.values())
    return isinstance(a, list) and isinstance(b, list) and list(map(id, a)) == list(map(id, b))


class Attributes:
    """Their values at one time. Lists and dicts are copied, and what they hold is not."""

    def __init__(self, model: torch.nn.Module, variables: Sequence[Variable]) -> None:
        self._numbers = [(variable, variable.read()) for variable in variables]
        self._saved = []
        for path, module in model.named_modules():
            values = dict(vars(module))
            contents = {name: copy.copy(value) for name, value in values.items() if isinstance(value, (list, dict))}
            self._saved.append((f"{path}." if path else "", module, values, contents))

    def restore(self) -> None:
        """The variables are not the model's, and keep what the user's code did to them."""
        for _, module, values, contents in self._saved:
            vars(module).clear()
            vars(module).update(values)
            for name, content in contents.items():
                if not _is_same(values[name], content):  # Some, such as a frozen configuration, refuse all writes.
                    values[name].clear()
                    (values[name].extend if isinstance(content, list) else values[name].update)(content)

    def changed(self) -> list[str]:
        """The names of those that have other values now."""
        return [
            path + name
            for path, module, values, contents in self._saved
            for name, value in vars(module).items()
            if name != "_buffers" and not _is_same(value, contents.get(name, values.get(name)))
        ] + [variable.name for variable, _ in self._changed_numbers()]

    def new_tensors(self) -> dict[str, torch.Tensor]:
        """The attributes that have been given another tensor."""
        return {
            path + name: value
            for path, module, values, _ in self._saved
            for name, value in vars(module).items()
            if isinstance(value, torch.Tensor) and value is not values.get(name)
        }

    @contextlib.contextmanager
    def counters_far_ahead(self) -> Iterator[None]:
        """Meanwhile each number that has changed is much further on, the same way."""
        numbers = self._changed_numbers()
        for _, module, values, _ in self._saved:
            numbers += [(entry(name, vars(module), name), old) for name, old in values.items()]
        moves = [(variable, old, variable.read()) for variable, old in numbers]
        moves = [(variable, old, new) for variable, old, new in moves if {type(old), type(new)} <= {int, float}]
        try:
            for variable, old, new in moves:
                variable.write(new + (new - old) * _FAR_AHEAD if new != old else new)
            yield
        finally:
            for variable, _, new in moves:
                variable.write(new)

    def _changed_numbers(self) -> list[tuple[Variable, Any]]:
        return [(variable, old) for variable, old in self._numbers if not _is_same(variable.read(), old)]
