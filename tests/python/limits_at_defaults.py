"""Small requests that ask for much, against the default limits and 4 GiB. `make test-system` runs it."""

import time

import greedy
import grpc
import pytest
from processes import peak_mib
from sessions import Session
from test_limits import clients
from wire_values import fails, number_in

SECONDS = 60


@pytest.fixture(scope="module")
def capped(start_worker):
    with start_worker("--max-memory=4G") as worker:
        yield worker
        assert peak_mib(worker.process) < 4096 + 256


@pytest.mark.parametrize(
    ("make", "limit"),
    [
        (lambda pb: greedy.sum_of_ones(pb, 1 << 40), "max-tensor"),
        (lambda pb: greedy.sum_of_ones(pb, 1 << 33), "max-memory"),
        (lambda pb: greedy.sum_of_constant(pb, 1 << 40), "2 GiB"),
        (lambda pb: greedy.doubled_text(pb, 50), "max-memory"),
        (lambda pb: greedy.tiled_text(pb, 50_000_000), "max-memory"),
        (greedy.recursion, "'f'"),
        (lambda pb: greedy.nested_calls(pb, 101), "max-call-depth"),
        (lambda pb: greedy.nested_calls(pb, 60, calls=2), "max-graph-nodes"),
        (lambda pb: greedy.nested_loops(pb, 100), "max-call-depth"),
        (lambda pb: greedy.counted_dataset(pb, -1), "max-endless-seconds"),
        (lambda _: greedy.doubled_tuple(100), "max-tuple-elements"),
    ],
)
def test_it_is_refused_in_time_and_the_worker_goes_on(pb, capped, make, limit):
    session, start = Session(pb, capped.channel), time.monotonic()
    with pytest.raises(grpc.RpcError) as caught:
        session.call(make(pb))
    assert limit in caught.value.details()
    assert time.monotonic() - start < SECONDS
    assert number_in(session.call(greedy.sum_of_ones(pb, 1 << 20))) == 1 << 20


def test_two_billion_clients(pb, capped):
    with fails("RESOURCE_EXHAUSTED", "max-clients"):
        Session(pb, capped.channel, cardinalities=clients(2_000_000_000))


def test_the_deepest_calls_fit_the_stack(pb, start_worker):
    with start_worker("--max-call-depth=200") as worker:
        session = Session(pb, worker.channel)
        assert number_in(session.call(greedy.nested_calls(pb, 200))) == 7
        assert number_in(session.call(greedy.nested_loops(pb, 199))) == 0
