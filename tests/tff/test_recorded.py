"""The comparison with recorded results tells wrong ones from right ones."""

import itertools
import sys

import numpy as np
import pytest
from programs import recorded

LOSS, COUNT, WEIGHTS = np.float32(2), np.int64(12), np.float32([0.1, 0])


@pytest.fixture
def check(tmp_path, monkeypatch):
    """The first check of a program whose recording holds the constants above."""
    arrays = {"check 1: loss": LOSS, "check 1: count": COUNT, "check 1: weights/0": WEIGHTS}
    np.savez(tmp_path / "program.npz", **arrays)
    monkeypatch.setattr(recorded, "FOLDER", tmp_path)
    monkeypatch.setattr(recorded, "_check_numbers", itertools.count(1))
    monkeypatch.setattr(sys, "argv", ["program.py"])
    return lambda **changes: recorded.check(**{"loss": LOSS, "count": COUNT, "weights": [WEIGHTS], **changes})


def test_rounding_is_allowed(check):
    check(loss=np.nextafter(LOSS, np.float32(3)))


@pytest.mark.parametrize(
    "changes",
    [
        {"loss": np.float32(2.001)},
        {"loss": np.float32("nan")},
        {"loss": np.float64(2)},
        {"count": np.int64(13)},
        {"weights": [WEIGHTS + 1e-4]},
        {"weights": [WEIGHTS[np.newaxis]]},
        {"weights": []},
        {"weights": [WEIGHTS, WEIGHTS]},
    ],
)
def test_another_result_fails(check, changes):
    with pytest.raises(AssertionError):
        check(**changes)


def test_a_check_that_was_not_recorded_fails(check):
    check()
    with pytest.raises(AssertionError):
        check()
