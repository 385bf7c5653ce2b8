"""The tutorials that need PyTorch give the results that they promise."""

import pytest
import torch
from manual import run_page
from processes import listening

import muster

pytestmark = pytest.mark.quick


def test_a_pytorch_model(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with listening("worker") as first, listening("worker") as second:
        names = run_page("docs/tutorials/pytorch-model.md", first.address, second.address)
    lines = capsys.readouterr().out.splitlines()
    assert (lines[0], lines[-1]) == ("(1, 28, 28) 100", "True")
    assert names["history"][-1]["accuracy"] == pytest.approx(0.76, abs=0.03)
    assert names["with_momentum"][-1]["weights_hash"] != names["history"][-1]["weights_hash"]
    assert torch.equal(torch.load("weights.pt")["1.weight"], names["model"][1].weight)


def test_an_algorithm_of_ones_own(capsys):
    names = run_page("docs/tutorials/own-algorithm.md")
    losses = {name: float(loss) for name, loss in (line.split(": ") for line in capsys.readouterr().out.splitlines())}
    assert losses["momentum"] == losses["the built-in FedAvgM"] < losses["federated averaging"]
    assert losses["proximal"] == pytest.approx(names["test_loss_of"](muster.algorithms.FedProx(mu=0.1)), abs=1e-3)
    assert losses["federated averaging"] != losses["signs with feedback"] < 1.8


def test_coming_from_flower(capsys):
    run_page("docs/tutorials/from-flower.md")
    test_loss, agrees = capsys.readouterr().out.splitlines()
    assert float(test_loss) < 2
    assert agrees == "True"
