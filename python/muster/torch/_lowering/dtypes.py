"""PyTorch's dtypes: their names in Muster, and how they combine."""

from __future__ import annotations

import functools
from typing import Any

import sympy
import torch

from muster.torch._errors import TraceError

_NAMES = {
    getattr(torch, name): name
    for name in (
        *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
        *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
    )
}


def dtype_name(dtype: torch.dtype) -> str:
    if dtype not in _NAMES:
        raise TraceError(f"Muster has no dtype like {dtype}", "use a plain integer, floating or complex dtype")
    return _NAMES[dtype]


def is_exact(dtype: torch.dtype) -> bool:
    """Whether it is bool or an integer dtype."""
    return not (dtype.is_floating_point or dtype.is_complex)


def wide(dtype: torch.dtype) -> torch.dtype:
    """The dtype in which PyTorch computes a result of this one. It rounds to 16 bits once, at the end of each op."""
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def _dtype_of_number(number: Any) -> torch.dtype:
    if isinstance(number, bool) or (isinstance(number, sympy.Basic) and not isinstance(number, sympy.Expr)):
        return torch.bool
    if isinstance(number, int) or (isinstance(number, sympy.Expr) and number.is_integer):
        return torch.int64
    return torch.get_default_dtype().to_complex() if isinstance(number, complex) else torch.get_default_dtype()


def _kind(dtype: torch.dtype) -> int:
    return 3 if dtype.is_complex else 2 if dtype.is_floating_point else int(dtype != torch.bool)


def promoted(*operands: Any) -> torch.dtype:
    """`torch.result_type`, for arrays and numbers.

    Arrays with axes decide it. An array without axes, and after that a number, counts only if it is of a higher kind:
    bool, integer, floating, complex.
    """
    ranked: tuple[list[torch.dtype], ...] = [], [], []
    for operand in operands:
        if hasattr(operand, "dtype"):
            ranked[0 if operand.shape else 1].append(operand.dtype)
        else:
            ranked[2].append(_dtype_of_number(operand))

    result, *weaker = (functools.reduce(torch.promote_types, dtypes) for dtypes in ranked if dtypes)
    for dtype in weaker:
        if _kind(dtype) > _kind(result):
            result = result.to_complex() if result.is_floating_point else dtype
    return result
