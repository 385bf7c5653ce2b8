"""Each ATen op against PyTorch. `-k indexing` runs the cases of one file, and `-k indexing:12` those of one line."""

import contextlib
import operator

import pytest
import torch
from harness import Case, all_cases

import muster
from muster.torch._errors import TraceError
from muster.torch._lowering import registry

CASES = all_cases()


# The quick run takes every seventh case.
@pytest.mark.parametrize(
    "case", [pytest.param(case, id=case.name, marks=[pytest.mark.quick] * (i % 7 == 0)) for i, case in enumerate(CASES)]
)
def test_case(case: Case) -> None:
    if case.error is None:
        case.compare()
    else:
        with pytest.raises((TraceError, muster.Error), match=case.error):
            case.in_muster()


@pytest.fixture(scope="module")
def reached() -> set[object]:
    for case in CASES:
        if case.reached is None:
            with contextlib.suppress(TraceError):
                case.trace()
    return set().union(*(case.reached for case in CASES if case.error is None))


def test_each_rule_has_a_case(reached: set[object]) -> None:
    ops = [op for op in reached if isinstance(op, torch._ops.OpOverload)]
    missing = set(registry.REPLACEMENTS) - reached
    for table in registry.RULES, registry.DECOMPOSITIONS:
        missing |= set(table) - {registry.key_of(op, table) for op in ops}
    assert not sorted(map(str, missing))


def can_be_recorded(op: torch._ops.OpOverload) -> bool:
    """PyTorch itself answers questions about sizes, and rewrites both writes and composite ops."""
    return not (op._schema.is_mutable or op._can_decompose() or op.__name__.startswith("sym_"))


def test_each_core_op_has_a_case(reached: set[object]) -> None:
    names = [name.removeprefix("aten::") for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")]
    ops = [operator.attrgetter(name if "." in name else f"{name}.default")(torch.ops.aten) for name in names]
    core = {op for op in ops if torch.Tag.core in op.tags and can_be_recorded(op)}
    assert len(core) > 150
    assert not sorted(map(str, core - reached))
