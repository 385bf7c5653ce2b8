"""Walks through a trace, and applies the rule of each call."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch

from muster import _core
from muster.torch._draws import BASIC_DRAWS
from muster.torch._errors import TraceError
from muster.torch._lowering import ops
from muster.torch._lowering.array import SCOPE, Array, Scope, Unsupported, bind_sizes, emit, entered
from muster.torch._lowering.dtypes import dtype_name
from muster.torch._lowering.registry import RULES, apply_rule, key_of
from muster.torch._lowering.symbols import evaluate
from muster.torch._trace import Call, Ref, Trace, leaves, map_leaves, names_in


def lower(
    trace: Trace, inputs: Sequence[_core.Expr], draw: Callable[[Call], _core.Expr] | None = None
) -> list[_core.Expr | None]:
    """Emits the trace into the computation that is being built, and gives its outputs.

    `draw` supplies the result of each `aten.rand` and `aten.randn`, in place of random numbers. Raises TraceError for a
    call that Muster cannot run.
    """
    with entered(Scope(evaluate)) as scope:
        arrays = _bind_inputs(trace, inputs)
        arrays.update((ref, _constant(ref, tensor)) for ref, tensor in trace.constants.items())
        for call in trace.calls:
            scope.call = call
            try:
                if draw is not None and call.op in BASIC_DRAWS:
                    arrays[call.result] = Array(draw(call), call.result.dtype, call.result.shape, ref=call.result)
                else:
                    _lower_call(call, arrays)
            except Unsupported as error:
                raise TraceError(f"Muster cannot run {call.op} {error}", "use other ops", call.line) from None
            except TraceError as error:
                error.line = error.line or call.line
                raise
        # The type of an expression may know fewer sizes than its Ref does.
        return [None if y is None else emit("Identity", [arrays[y]], y.dtype, y.shape).expr for y in trace.outputs]


def condition(trace: Trace, expression: Any, inputs: Sequence[_core.Expr]) -> _core.Expr:
    """A scalar bool: whether a sympy condition holds for the sizes of these inputs."""
    with entered(Scope(evaluate)):
        _bind_inputs(trace, inputs)
        try:
            return evaluate(sympy.sympify(expression)).expr
        except Unsupported as error:
            raise TraceError(f"Muster cannot follow a branch {error}") from None


def _bind_inputs(trace: Trace, inputs: Sequence[_core.Expr]) -> dict[Ref, Array]:
    if len(inputs) != len(trace.inputs):
        raise ValueError(f"the trace has {len(trace.inputs)} inputs, but {len(inputs)} are given")
    arrays = {ref: Array(expr, ref.dtype, ref.shape, ref=ref) for ref, expr in zip(trace.inputs, inputs)}
    for array in arrays.values():
        bind_sizes(array)
    return arrays


def _constant(ref: Ref, tensor: torch.Tensor) -> Array:
    dtype_name(ref.dtype)  # Refuses a dtype that Muster lacks.
    # A copy, because the computation would otherwise change when the user writes to the tensor.
    elements = tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format).resolve_conj().resolve_neg()
    return Array(_core.constant(elements.to(ref.dtype)), ref.dtype, ref.shape, ref=ref)


def _lower_call(call: Call, arrays: dict[Ref, Array]) -> None:
    def array_for(leaf: Any) -> Any:
        return arrays[leaf] if isinstance(leaf, Ref) else leaf

    args, kwargs = map_leaves(array_for, (call.args, call.kwargs))
    all_wanted = list(leaves(call.result))
    if all(map(_is_empty, all_wanted)):  # So no rule needs a special case for an empty result.
        results = all_wanted
    elif _is_for_pytorch(call):
        results = list(map(_constant, all_wanted, leaves(call.op(*args, **kwargs))))
    else:
        results = list(leaves(apply_rule(call.op, call.result, args, kwargs)))
    base = None
    if call.op.is_view and isinstance(args[0], Array):
        base = args[0] if args[0].base is None else args[0].base

    for wanted, result in zip(all_wanted, results):
        if _is_empty(wanted):
            arrays[wanted] = dataclasses.replace(ops.zeros(wanted.shape, wanted.dtype), ref=wanted)
        elif isinstance(wanted, Ref) and result is not None:
            _expect_shape(call, result, wanted)
            cast = result.to(wanted.dtype)
            arrays[wanted] = Array(cast.expr, wanted.dtype, wanted.shape, cast.permuted_from, wanted, base)
            bind_sizes(arrays[wanted])
        elif isinstance(wanted, sympy.Symbol):
            SCOPE.get().known.setdefault(wanted, result.to(torch.int64 if wanted.is_integer else torch.float64))


def _is_for_pytorch(call: Call) -> bool:
    """Whether PyTorch should compute it now: a constant with no rule, such as a window, or an op on a plain number."""
    if any(isinstance(leaf, (Ref, sympy.Basic)) for leaf in leaves((call.args, call.kwargs))):
        return False
    if torch.Tag.nondeterministic_seeded in call.op.tags:
        return False
    takes_tensor = any(isinstance(argument.type, torch.TensorType) for argument in call.op._schema.arguments)
    return takes_tensor or key_of(call.op, RULES) is None


def _is_empty(wanted: Any) -> bool:
    """Whether it is a tensor that never has elements, and whose sizes are known without the call."""
    if not isinstance(wanted, Ref) or not any(isinstance(size, int) and size == 0 for size in wanted.shape):
        return False
    return all(symbol in SCOPE.get().known for symbol in names_in(wanted.shape))


def _expect_shape(call: Call, result: Array, wanted: Ref) -> None:
    """The builder takes a rule's word for each shape, so a mistake would otherwise show only in wrong numbers."""
    sizes = zip(result.shape, wanted.shape)
    if result.rank != len(wanted.shape) or any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in sizes):
        raise AssertionError(f"the rule for {call.op} gives the shape {result.shape}, and PyTorch {wanted.shape}")
