"""Turns a trace into the builder's expressions.

`array` has the value that rules compute with, `ops` the helpers on it, and `registry` the decorators that add a rule.
The rules for neural-network layers are in `layers`, and all others in `rules`.
"""

from muster.torch._lowering import layers, rules  # noqa: F401  (Importing them registers the rules.)
from muster.torch._lowering.driver import condition, lower
from muster.torch._lowering.dtypes import dtype_name
from muster.torch._lowering.registry import decomposition_of, replacement_of

__all__ = ["condition", "decomposition_of", "dtype_name", "lower", "replacement_of"]
