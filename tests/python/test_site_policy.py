"""A site's policy in whole runs. tests/sites/ has its rules, and a hostile driver."""

import json

import numpy as np
from site_processes import free_address, running_sites, write_csv


def test_a_spent_budget_ends_the_run_with_its_model_and_refuses_the_next(muster, tmp_path):
    rows = np.random.default_rng(0).normal(size=100)
    files = {"west": tmp_path / "west.csv"}
    write_csv(files["west"], {"x": rows, "label": rows > 0})
    policy = tmp_path / "policy.toml"
    policy.write_text("[privacy]\nclip = 1\nnoise_multiplier = 8\nepsilon = 1.8\nexact_statistics = true\n")

    def train(*flags):
        address = free_address()
        with running_sites(address, files, f"--policy={policy}"):
            return muster("train", f"--accept={address}", "--sites=1", "--model=softmax", *flags)

    assert "the run ends after round 3" in train("--rounds=9", f"--save={tmp_path}/model.npz").stderr
    assert np.load(tmp_path / "model.npz")["weights/0/kernel"].shape == (1, 2)
    assert "privacy budget of epsilon 1.8 is spent" in train("--rounds=1").stderr

    (log,) = tmp_path.rglob("audit.jsonl")
    entries = [json.loads(line) for line in log.read_text().splitlines()]
    spent = [entry["epsilon"] for entry in entries if entry["decision"] == "sent" and "epsilon" in entry]
    assert len(spent) == 3 and spent == sorted(spent) and spent[-1] <= 1.8
    assert [entry["previous"] for entry in entries[1:]] == [entry["hash"] for entry in entries[:-1]]
