"""Each ATen op against PyTorch. `-k indexing` runs the cases of one file, and `-k indexing:12` those of one line."""

import contextlib

import pytest
import torch
from harness import Case, all_cases

import muster
from muster.torch._errors import TraceError
from muster.torch._lowering import registry

CASES = all_cases()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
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
    assert sorted(map(str, missing)) == []
