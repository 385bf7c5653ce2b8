"""The plain Python attributes of a model's modules, which running it may change."""

from __future__ import annotations

import copy
from typing import Any

import torch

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

    def __init__(self, model: torch.nn.Module) -> None:
        self._saved = []
        for path, module in model.named_modules():
            values = dict(vars(module))
            contents = {name: copy.copy(value) for name, value in values.items() if isinstance(value, (list, dict))}
            self._saved.append((f"{path}." if path else "", module, values, contents))

    def restore(self) -> None:
        for _, module, values, contents in self._saved:
            vars(module).clear()
            vars(module).update(values)
            for name, content in contents.items():
                values[name].clear()
                (values[name].extend if isinstance(content, list) else values[name].update)(content)

    def changed(self) -> list[str]:
        """The names of those that have other values now."""
        return [
            path + name
            for path, module, values, contents in self._saved
            for name, value in vars(module).items()
            if name != "_buffers" and not _is_same(value, contents.get(name, values.get(name)))
        ]

    def advance_counters(self) -> None:
        """Moves each number that has changed much further the same way."""
        for _, module, values, _ in self._saved:
            for name, old in values.items():
                new = vars(module).get(name)
                if type(old) in (int, float) and type(new) in (int, float) and new != old:
                    vars(module)[name] = new + (new - old) * _FAR_AHEAD
