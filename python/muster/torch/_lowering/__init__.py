"""Turns a trace into the builder's expressions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def decomposition_of(op: Any) -> Callable[..., Any] | None:
    """What the recorder runs in place of an ATen op that has no rule. It may give NotImplemented."""
    return None


def replacement_of(function: Any) -> Callable[..., Any] | None:
    """What the recorder runs in place of a PyTorch function, to keep a layer whole. It may give NotImplemented."""
    return None
