"""Compares a program's results with those that it gave on TFF's own worker. See ../record_results.py.

The results must not depend on stateful random draws. Keras's initialisers are stateless, so
`tf.keras.utils.set_random_seed` fixes the first weights on any worker.
"""

import itertools
import sys
from pathlib import Path
from typing import Any

import numpy as np
import tree

FOLDER = Path(__file__).resolve().parents[1] / "recorded"
# Workers add floats in different orders. The largest difference that this makes in these programs is about
# a quarter of what is allowed here, which leaves room for other processors.
RELATIVE_TOLERANCE = 5e-5
ABSOLUTE_TOLERANCE = 5e-6

# The recorder sets this to a dictionary, which `check` then fills in place of comparing.
recording: dict[str, np.ndarray] | None = None
_check_numbers = itertools.count(1)


def check(**results: Any) -> None:
    """Checks structures of arrays against those of the same call, counted in order, in the recording."""
    prefix = f"check {next(_check_numbers)}: "
    actual = {prefix + "/".join(map(str, path)): np.asarray(leaf) for path, leaf in tree.flatten_with_path(results)}
    assert actual, "there is nothing to compare"
    if recording is not None:
        recording.update(actual)
        return
    with np.load(FOLDER / f"{Path(sys.argv[0]).stem}.npz") as file:
        expected = {name: file[name] for name in file if name.startswith(prefix)}
    assert actual.keys() == expected.keys(), (list(actual), list(expected))
    for name, array in actual.items():
        _assert_matches(name, array, expected[name])


def _assert_matches(name: str, actual: np.ndarray, expected: np.ndarray) -> None:
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), (name, actual, expected)
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(
            actual, expected, rtol=RELATIVE_TOLERANCE, atol=ABSOLUTE_TOLERANCE, equal_nan=False, err_msg=name
        )
    else:
        np.testing.assert_array_equal(actual, expected, err_msg=name)
