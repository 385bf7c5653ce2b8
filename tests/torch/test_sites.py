"""PyTorch models on sites, which are processes of the `muster` program."""

import copy
import json
import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from manual import ROOT, run_block
from processes import MUSTER
from site_processes import free_address, running_sites, write_csv
from torch import nn

import muster

NAMES = ["east", "north", "west"]


def survival(seed, count=200):
    random = np.random.default_rng(seed)
    x = random.normal(size=(count, 2)).astype(np.float32)
    time = random.exponential(np.exp(-x @ [1.0, -0.5])).astype(np.float32)
    return x, time, (random.random(count) < 0.8).astype(np.float32)


def survival_tables(folder):
    files = {}
    for seed, name in enumerate(NAMES):
        x, time, event = (column.astype(np.float64) for column in survival(seed))
        files[name] = write_csv(folder / f"{name}.csv", {"time": time, "a": x[:, 0], "b": x[:, 1], "event": event})
    return files


def cox_loss(model, batch):
    x, time, event = (batch[key] for key in ("x", "time", "event")) if isinstance(batch, dict) else batch
    order = torch.argsort(time, descending=True)
    risk, event = model(x).squeeze(1)[order], event[order]
    return ((torch.logcumsumexp(risk, 0) - risk) * event).sum() / event.sum().clamp(min=1)


def trained(model, clients, **options):
    model = copy.deepcopy(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    history = muster.torch.train(
        model, clients, optimizer=optimizer, **{"loss": cox_loss, "rounds": 3, "batch_size": 32, **options}
    )
    return model.state_dict(), history


@pytest.mark.quick
@pytest.mark.parametrize("secure", [False, True])
def test_one_changed_argument_gives_the_simulations_weights(tmp_path, secure):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(2, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 1, bias=False))
    clients = [survival(seed) for seed in range(3)]
    files = {name: tmp_path / f"{name}.npz" for name in NAMES}
    for file, (x, time, event) in zip(files.values(), clients, strict=True):
        np.savez(file, x=x, time=time, event=event)

    simulated, expected = trained(model, clients, test=survival(9))
    with muster.Sites("127.0.0.1:0", 3, secure=secure) as sites, running_sites(sites.address, files):
        on_sites, history = trained(model, sites, test=survival(9))
    torch.testing.assert_close(on_sites, simulated, atol=1e-5, rtol=1e-4)
    for figure in ("loss", "test_loss"):
        assert [line[figure] for line in history] == pytest.approx([line[figure] for line in expected], rel=1e-4)
    assert [line["sites"] for line in history] == [NAMES] * 3


def test_a_dict_takes_columns_by_name_and_a_run_resumes(tmp_path):
    model, example = nn.Linear(2, 1, bias=False), dict(zip(["x", "time", "event"], survival(5, 8), strict=True))
    with muster.Sites("127.0.0.1:0", 3) as sites, running_sites(sites.address, survival_tables(tmp_path)):
        options = {"example": example, "test": sites}
        whole, expected = trained(model, sites, rounds=4, **options)
        trained(model, sites, rounds=2, checkpoint=tmp_path / "run", **options)
        resumed, history = trained(model, sites, rounds=4, checkpoint=tmp_path / "run", **options)
        with pytest.raises(ValueError, match="no Python"):
            trained(model, sites, eager=True)
        with pytest.raises(
            muster.Error, match=r"rows of \[2\] from 'a', 'b', and the model takes 'x' as float32\[\?,3\]"
        ):
            trained(nn.Linear(3, 1), sites, example={**example, "x": torch.zeros(8, 3)})
    assert torch.equal(resumed["weight"], whole["weight"])
    assert [(line["sites"], line["test_loss"]) for line in history] == [(NAMES, line["test_loss"]) for line in expected]


def test_a_saved_cox_model_trains_with_no_python_anywhere(tmp_path):
    muster.torch.save(nn.Linear(2, 1, bias=False), tmp_path / "cox.muster", loss=cox_loss, example=survival(5, 8))
    address = free_address()
    flags = [
        f"--accept={address}",
        "--sites=3",
        "--label-column=time,event",
        "--batch-size=32",
        "--rounds=20",
        "--json",
    ]
    with running_sites(address, survival_tables(tmp_path)):
        command = [MUSTER, "train", "--model=cox.muster", "--save=cox.npz", *flags]
        output = subprocess.check_output(command, cwd=tmp_path, env={}, timeout=120)
    assert "test_loss" in json.loads(output.splitlines()[-1])
    assert np.load(tmp_path / "cox.npz")["weights/weight"][0] == pytest.approx([1.0, -0.5], abs=0.2)


def test_images_reach_the_model_as_in_a_simulation(tmp_path):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 2, 3), nn.Flatten(), nn.Linear(2 * 4 * 3, 2))
    pixels, labels = torch.randint(256, (40, 6, 5, 3), dtype=torch.uint8), torch.randint(2, (40,))
    np.savez(tmp_path / "west.npz", images=pixels, labels=labels)
    data = (pixels.permute(0, 3, 1, 2) / 255, labels)
    options = {"loss": lambda model, batch: nn.functional.cross_entropy(model(batch[0]), batch[1]), "test": data}
    with muster.Sites("127.0.0.1:0", 1) as sites, running_sites(sites.address, {"west": tmp_path / "west.npz"}):
        torch.testing.assert_close(trained(model, sites, **options)[0], trained(model, [data], **options)[0])


def test_the_guide(tmp_path):
    address = free_address()
    with running_sites(address, survival_tables(tmp_path)):
        names = run_block("docs/guides/sites.md", 1, address, muster=muster, torch=torch)
    assert names["model"].weight[0].tolist() == pytest.approx([1.0, -0.5], abs=0.25)


def test_the_example_finds_the_hazard_ratios():
    command = [sys.executable, ROOT / "examples/pytorch_sites.py", f"--program={MUSTER}"]
    found = re.findall(r": (\S+), where the truth is (\S+)", subprocess.check_output(command, text=True, timeout=300))
    assert len(found) == 2
    for estimate, truth in found:
        assert float(estimate) == pytest.approx(float(truth), rel=0.15)
