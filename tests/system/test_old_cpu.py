"""Training on an emulated processor that has no AVX."""

import json
import subprocess

import numpy as np
import pytest
from processes import MUSTER


@pytest.mark.parametrize("cpu", ["qemu64", "Nehalem"])
@pytest.mark.parametrize("model", ["softmax", "mlp", "cnn"])
def test_training_learns_what_it_learns_natively(tmp_path, cpu, model):
    random = np.random.default_rng(0)
    for split, count in (("train", 80), ("t10k", 20)):
        labels = random.integers(0, 4, count)
        images = random.integers(0, 64, (count, 8, 8)) + 60 * labels[:, None, None]
        for name, array in (("images-idx3", images), ("labels-idx1", labels)):
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            (tmp_path / f"{split}-{name}-ubyte").write_bytes(header + array.astype(np.uint8).tobytes())

    def losses(*emulator):
        flags = [f"--data={tmp_path}", f"--model={model}", "--clients=4", "--cohort=4", "--rounds=3", "--json"]
        run = subprocess.run([*emulator, MUSTER, "train", *flags], capture_output=True, text=True, timeout=300)
        assert run.returncode == 0, run.stderr
        return [json.loads(line)["loss"] for line in run.stdout.splitlines()]

    emulated = losses("qemu-x86_64", "-cpu", cpu)
    assert emulated == pytest.approx(losses(), rel=1e-3)
    assert emulated[-1] < emulated[0]
