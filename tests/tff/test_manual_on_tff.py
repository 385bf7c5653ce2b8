"""The manual's Python that needs TFF or TensorFlow."""

import contextlib
import subprocess
import sys

import numpy as np
import pytest
import tensorflow_federated as tff
from manual import ROOT, blocks, run_block
from processes import MUSTER, listening


@contextlib.contextmanager
def worker():
    with listening("worker") as started:
        yield started.address


@pytest.mark.parametrize("number", [1, 2])
def test_a_sum_runs_in_the_context_that_a_block_sets(number):
    @tff.federated_computation(tff.FederatedType(np.int32, tff.CLIENTS))
    def total(values):
        return tff.federated_sum(values)

    before = tff.framework.get_context_stack().current
    with worker() as address:
        try:
            run_block("docs/guides/tff.md", number, address)
            assert tff.framework.get_context_stack().current is not before
            assert total([1, 2, 3]) == 6
        finally:
            tff.framework.set_default_context(before)


def test_a_cluster_session():
    """In a process of its own, since the block turns eager execution off."""
    program = "import manual, sys; manual.run_block('docs/guides/cluster.md', 1, *sys.argv[1:])"
    with worker() as first, worker() as second:
        command = [sys.executable, "-c", program, first, second]
        run = subprocess.run(command, cwd=ROOT / "tests" / "docs", capture_output=True, text=True, timeout=300)
    assert run.stdout == "6.0 12.0\n", run.stderr


def test_the_tutorial(tmp_path, monkeypatch):
    def output_of(*command):
        return subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=300, check=True).stdout

    page = "docs/tutorials/from-tff.md"
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.py").write_text(blocks(page)[0])
    assert output_of(sys.executable, "-m", "muster.tff", "train.py") == "slope 3.00\n"
    with worker() as first, worker() as second:
        on_pool = output_of(sys.executable, "-m", "muster.tff", "--workers", f"{first},{second}", "train.py")
    assert on_pool == "slope 3.00\n"
    run_block(page, 2)
    assert output_of(MUSTER, "run", "mean.muster", "--arg", "[68, 70, 75]") == "71\n"
