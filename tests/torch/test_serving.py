"""A function server in a PyTorch program."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch

import muster

ROOT = Path(__file__).resolve().parents[2]


def test_a_module_is_served_on_tensors_and_follows_its_weights():
    class Scorer(torch.nn.Linear):
        def forward(self, inputs):
            assert not torch.is_grad_enabled()
            return super().forward(inputs["x"]) * inputs["scale"].unsqueeze(1)

    model = Scorer(3, 2)
    x, scale = torch.rand(4, 3), torch.rand(4)
    with muster.Server("localhost:0") as server:
        server.bind(model, "(<x=float32[4,3],scale=float32[4]>) -> float32[4,2]", name="score", batched=True)
        server.start()
        client = muster.Client(server.addresses[0])
        for _ in range(2):
            halves = [client.score.future({"x": x[rows], "scale": scale[rows]}) for rows in (slice(2), slice(2, 4))]
            served = np.concatenate([half.result(60) for half in halves])
            with torch.no_grad():
                np.testing.assert_allclose(served, model({"x": x, "scale": scale}), rtol=1e-6)
                model.weight += 1


def test_the_learner_example_improves_the_policy_that_its_actors_play():
    ended = subprocess.run(
        [sys.executable, ROOT / "examples/pytorch_actors.py"], capture_output=True, text=True, timeout=600
    )
    assert ended.returncode == 0 and "Traceback" not in ended.stderr, ended.stderr
    first, *_, last = map(int, re.findall(r"caught (\d+)%", ended.stdout))
    assert first < 50 and last > 80, ended.stdout
