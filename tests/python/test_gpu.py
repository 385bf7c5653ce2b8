"""--device and `device=`, on the first OpenCL device or the one that MUSTER_TEST_DEVICE names."""

import json
import os

import numpy as np
import pytest
from manual import run_block
from processes import listening

import muster as package

DEVICE = os.environ.get("MUSTER_TEST_DEVICE", "opencl") + ":0"


@pytest.fixture
def train(muster, tmp_path, monkeypatch):
    """Trains on small images. Gives the reports and the last weights."""
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    x = random.integers(256, size=(100, 8, 8), dtype=np.uint8)
    np.savez("d.npz", x_train=x[:80], y_train=np.arange(80) % 3, x_test=x[80:], y_test=np.arange(20) % 3)

    def run(flags):
        common = "train --json --data=d.npz --clients=4 --epochs=1 --rounds=2 --save=w.npz"
        done = muster(*common.split(), *flags.split(), timeout=300)
        assert done.returncode == 0, done.stderr
        with np.load("w.npz") as weights:
            floats = {name: array for name, array in weights.items() if array.dtype.kind == "f"}
        assert floats
        return [json.loads(line) for line in done.stdout.splitlines()], floats

    return run


def assert_close(run, expected):
    for name in ("loss", "test_loss"):
        assert run[0][-1][name] == pytest.approx(expected[0][-1][name], rel=1e-4)
    for name, weight in expected[1].items():
        np.testing.assert_allclose(run[1][name], weight, atol=1e-5)


@pytest.mark.parametrize(
    "flags",
    [
        "--model=softmax --batch-size=8 --algorithm=scaffold",
        "--model=mlp --shuffle --momentum=0.5",
        "--model=cnn --learning-rate=0.02",
    ],
)
def test_rounds_agree_with_the_cpu_and_repeat(train, flags):
    on_cpu, first, second = train(flags), train(f"{flags} --device={DEVICE}"), train(f"{flags} --device={DEVICE}")
    assert_close(first, on_cpu)
    assert first[0][-1]["weights_hash"] == second[0][-1]["weights_hash"]
    assert [(report["device"], report["device_share"]) for report in first[0]] == [(DEVICE, 1)] * 2
    assert on_cpu[0][0]["device"] == "cpu" and "device_share" not in on_cpu[0][0]


def test_workers_with_devices_form_a_pool(train, muster):
    flags = "--model=softmax --batch-size=8 --algorithm=scaffold"
    with listening("worker", f"--device={DEVICE}") as one, listening("worker", f"--device={DEVICE}") as other:
        pooled = train(f"{flags} --workers={one.address},{other.address}")
        assert f"+{DEVICE[:-2]}-float32" in muster("status", one.address).stdout
    assert_close(pooled, train(flags))
    assert (pooled[0][-1]["device"], pooled[0][-1]["device_share"]) == (DEVICE, 1)


def test_a_checkpoint_remembers_the_device(train):
    flags = "--model=softmax --batch-size=8 --algorithm=scaffold --checkpoint=saved"
    train(f"{flags} --device={DEVICE}")
    assert [report["device"] for report in train(flags)[0]] == [DEVICE]


def test_devices_are_listed_and_an_absent_one_is_an_error(muster):
    assert [line.split()[0] for line in muster("devices").stdout.splitlines()] == package.devices()
    assert DEVICE in package.devices()
    for command in (["train"], ["worker", "--port=0"], ["serve", "f=none", "--port=0"], ["run", "none"]):
        done = muster(*command, "--device=cuda:99")
        assert done.returncode == 1 and "there is no device 'cuda:99'" in done.stderr and DEVICE in done.stderr
    with pytest.raises(package.Error, match=DEVICE):
        package.Runtime(device="cuda:99")


def test_a_function_without_a_loop_runs_and_is_served_there(muster, tmp_path):
    weights = np.random.default_rng(0).normal(size=(2, 10_000)).astype(np.float32)
    function = package.computation("float32[1,2]")(lambda x: package.ops.max(package.ops.matmul(x, weights)))
    function.save(tmp_path / "f")
    expected = pytest.approx(weights.sum(0).max(), rel=1e-5)
    assert package.Runtime(device=DEVICE).invoke(function, [[1, 1]]) == expected
    run = ["run", tmp_path / "f", "--arg=[[1,1]]", f"--device={DEVICE}"]
    assert float(muster(*run).stdout) == expected
    assert "budget is 1024 bytes" in muster(*run, "--device-memory=1K").stderr
    with listening("serve", f"f={tmp_path / 'f'}", f"--device={DEVICE}") as server:
        assert float(muster("call", server.address, "f", "[[1,1]]").stdout) == expected
    with listening("serve", f"f={tmp_path / 'f'}", f"--device={DEVICE}", "--device-memory=1K") as server:
        assert "budget is 1024 bytes" in muster("call", server.address, "f", "[[1,1]]").stderr


def test_the_manual(capsys):
    run_block("docs/guides/gpu.md", 1)
    assert capsys.readouterr().out == "[4. 6.]\n"
