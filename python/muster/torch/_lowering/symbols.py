"""Computes the sympy expressions of a trace at run time: its sizes, its numbers and its guard."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import sympy
import torch

from muster.torch._lowering import ops
from muster.torch._lowering.array import SCOPE, Array, Unsupported, as_array, elementwise, where


def _real(x: Array) -> Array:
    return x.to(torch.float64)


def _folding(combine: Callable[[Array, Array], Array]) -> Callable[..., Array]:
    return lambda *operands: functools.reduce(combine, operands)


def _rounding(round_: Callable[[Array], Array]) -> Callable[[Array], Array]:
    return lambda x: round_(_real(x)).to(torch.int64)


def _on_reals(op: str) -> Callable[..., Array]:
    return lambda *operands: elementwise(op, *map(_real, operands))


def _piecewise(*values_and_conditions: Array) -> Array:
    value, condition, *rest = values_and_conditions
    return where(condition, value, _piecewise(*rest)) if rest else value


# By the name of the class, which is sympy's own or one from torch.utils._sympy.functions.
_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "Add": _folding(operator.add),
    "Mul": _folding(operator.mul),
    "Max": _folding(ops.maximum),
    "Min": _folding(ops.minimum),
    "And": _folding(operator.and_),
    "Or": _folding(operator.or_),
    "Not": operator.invert,
    "Equality": Array.eq,
    "Unequality": Array.ne,
    "StrictLessThan": operator.lt,
    "LessThan": operator.le,
    "StrictGreaterThan": operator.gt,
    "GreaterThan": operator.ge,
    "Where": where,
    "ITE": where,
    "Piecewise": _piecewise,
    "Identity": lambda x: x,
    "Abs": ops.absolute,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "ModularIndexing": lambda x, divisor, modulus: x // divisor % modulus,
    "PowByNatural": operator.pow,
    "Pow": _on_reals("Pow"),
    "FloatPow": _on_reals("Pow"),
    "IntTrueDiv": _on_reals("RealDiv"),
    "FloatTrueDiv": _on_reals("RealDiv"),
    "ToFloat": _real,
    "floor": _rounding(ops.floor),
    "FloorToInt": _rounding(ops.floor),
    "ceiling": _rounding(ops.ceil),
    "CeilToInt": _rounding(ops.ceil),
    "RoundToInt": _rounding(ops.rint),
    "TruncToInt": lambda x: x.to(torch.int64),
    "TruncToFloat": lambda x: elementwise("TruncateDiv", _real(x), 1),
    "RoundDecimal": lambda x, digits: ops.rint(_real(x) * 10 ** _real(digits)) / 10 ** _real(digits),
    "OpaqueUnaryFn_log2": lambda x: ops.log(_real(x)) / ops.log(as_array(2, torch.float64)),
    **{
        f"OpaqueUnaryFn_{op.lower()}": _on_reals(op)
        for op in ("Sqrt", "Exp", "Log", "Sin", "Cos", "Tan", "Sinh", "Cosh", "Tanh", "Asin", "Acos", "Atan", "Asinh")
    },
    **{
        f"BitwiseFn_bitwise_{op.lower()}": functools.partial(elementwise, f"Bitwise{op}") for op in ("And", "Or", "Xor")
    },
}


def evaluate(expression: Any) -> Array:
    """An int64, float64 or bool array without axes."""
    known = SCOPE.get().known
    if expression not in known:
        known[expression] = _evaluate_anew(expression)
    return known[expression]


def _evaluate_anew(expression: Any) -> Array:
    if expression in (sympy.true, sympy.false):
        return as_array(bool(expression), torch.bool)
    if expression.is_Integer:
        return as_array(int(expression), torch.int64)
    if expression.is_Number:
        return as_array(float(expression), torch.float64)
    if expression.is_Symbol:
        raise Unsupported(f"with a size or a number, {expression}, that the graph does not compute")

    if expression.is_Pow and expression.exp.is_Integer and expression.exp > 0:
        return evaluate(expression.base) ** int(expression.exp)
    if expression.is_Mul or expression.is_Add:
        # One division at the end keeps a whole quotient exact, where a product with 1/3 would not.
        numerator, denominator = expression.as_numer_denom()
        if denominator != 1:
            return _real(evaluate(numerator)) / _real(evaluate(denominator))

    name = type(expression).__name__
    if name not in _FUNCTIONS:
        raise Unsupported(f"with a size or a number that is computed as {expression}")
    operands = [part for pair in expression.args for part in pair] if name == "Piecewise" else expression.args
    return _FUNCTIONS[name](*map(evaluate, operands))
