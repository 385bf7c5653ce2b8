"""Values above 2 GiB, the most that one Protobuf message holds, through the Python package."""

import resource

import numpy as np
from processes import listening

import muster
from muster import ops

SIZE = (1 << 29) + 4096


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10


def test_an_argument_and_a_result_above_2_gib():
    sent = np.zeros(SIZE, np.float32)  # Pages that are never written take no memory.
    sent[-1] = 5
    before = peak_bytes()
    got = muster.computation("float32[?]")(lambda x: x + 1)(sent)
    assert (got.shape, got[0], got[-1], sent[-1]) == ((SIZE,), 1, 6, 5)
    # Neither the argument nor the result was copied.
    assert peak_bytes() - before < 1.5 * sent.nbytes
    del got

    with listening("worker") as worker, muster.Runtime(address=worker.address) as runtime:
        got = runtime.invoke(muster.computation("float32[?]")(lambda x: ops.reshape(x, [2, -1])), sent)
    assert (got.shape, got[0, 0], got[1, -1]) == ((2, SIZE // 2), 0, 5)
