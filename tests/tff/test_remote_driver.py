"""`muster run` on computations that TFF serialized: here, and on TFF's own worker."""

import json
import subprocess

import numpy as np
import pytest
import tensorflow_federated as tff
from processes import MUSTER

ROWS = tff.SequenceType(tff.StructType([("z", np.int32), ("a", np.int32)]))


@tff.tensorflow.computation(np.int32, ROWS)
def score(weight, rows):
    return rows.reduce(0, lambda total, row: total + weight * row["z"] - row["a"])


@tff.federated_computation(tff.FederatedType(np.int32, tff.SERVER), tff.FederatedType(ROWS, tff.CLIENTS))
def scores(weight, rows):
    everywhere = tff.federated_broadcast(weight)
    each = tff.federated_map(score, (everywhere, rows))
    return {"each": each, "total": tff.federated_sum(each), "weight": everywhere}


@tff.tensorflow.computation(tff.SequenceType(np.int64))
def doubled(numbers):
    return numbers.map(lambda n: 2 * n)


CASES = [
    (scores, [10, [[[1, 2], [3, 4]], [[5, 6]], []]], {"each": [34, 44, 0], "total": 78, "weight": 10}),
    (doubled, [1, 2, 3], [2, 4, 6]),
]


def run(path, computation, argument, *flags):
    path.write_bytes(tff.framework.serialize_computation(computation).SerializeToString())
    command = [MUSTER, "run", path, "--arg", json.dumps(argument), *flags]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=120).stdout)


@pytest.mark.parametrize(("computation", "argument", "expected"), CASES)
def test_a_bare_computation_runs_here(tmp_path, computation, argument, expected):
    assert run(tmp_path / "f", computation, argument) == expected


@pytest.mark.parametrize(("computation", "argument", "expected"), CASES)
def test_the_remote_executor_drives_tffs_worker(tmp_path, stock_worker, computation, argument, expected):
    compiled = tff.backends.native.desugar_and_transform_to_native(computation)
    assert run(tmp_path / "f", compiled, argument, "--remote", stock_worker, "--mode=tff") == expected
