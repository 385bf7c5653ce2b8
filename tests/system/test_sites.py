"""Trains on six sites across network namespaces that refuse all inbound connections."""

import json
import subprocess
from pathlib import Path

import numpy as np
from processes import MUSTER


def write_table(path, rows, order=(0, 1, 2, 3)):
    lines = [("age", "dose", "weight", "outcome"), *rows]
    path.write_text("".join(",".join(str(line[i]) for i in order) + "\n" for line in lines))


def reports(text):
    return [json.loads(line) for line in text.splitlines()]


def last_accuracy(text):
    return [report["accuracy"] for report in reports(text) if report.get("accuracy") is not None][-1]


def test_six_sites_that_only_dial_out_train_as_well_as_the_pooled_data(tmp_path):
    random = np.random.default_rng(1)
    pooled = []
    for site in range(1, 7):
        age, dose, weight = random.normal((45 + 2 * site, 5, 75), (12, 2, 10), (3000, 3)).round(2).T
        ill = (age - 52) / 12 + (dose - 5) / 2 - (weight - 75) / 20 + random.normal(0, 0.2, 3000) > 0
        rows = list(zip(age, dose, weight, np.where(ill, "ill", "well"), strict=True))
        write_table(tmp_path / f"site{site}.csv", rows, random.permutation(4))
        pooled += rows
    write_table(tmp_path / "pooled.csv", pooled)

    script = Path(__file__).with_name("site_network.sh")
    run = subprocess.run([script, tmp_path], capture_output=True, text=True, timeout=600)
    assert run.returncode == 0, run.stdout + run.stderr
    plain, again, secure = ((tmp_path / f"{name}.jsonl").read_text() for name in ("plain", "again", "secure"))
    assert reports(plain)[-1]["weights_hash"] == reports(again)[-1]["weights_hash"]

    flags = ["--label-column=outcome", "--model=softmax", "--clients=1", "--rounds=20", "--json"]
    central = subprocess.check_output([MUSTER, "train", f"--data={tmp_path / 'pooled.csv'}", *flags], text=True)
    assert last_accuracy(central) > 0.9
    assert abs(last_accuracy(plain) - last_accuracy(central)) < 0.02
    assert abs(last_accuracy(secure) - last_accuracy(central)) < 0.02
