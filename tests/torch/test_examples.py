"""The PyTorch examples and the manual's PyTorch page run as they are written."""

import ast
import re
import subprocess
import sys

import pytest
from manual import ROOT, blocks


def output_of(example, *arguments):
    command = [sys.executable, ROOT / "examples" / example, *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


@pytest.mark.quick
def test_the_quick_start_is_short_opens_the_readme_and_learns():
    text = (ROOT / "examples/pytorch_quick_start.py").read_text()
    assert len(text.splitlines()) < 25
    assert blocks("README.md")[0] == text
    last = ast.literal_eval(output_of("pytorch_quick_start.py"))
    assert last["round"] == 30
    assert last["accuracy"] > 0.75


def test_lora_lowers_the_test_loss_of_a_pretrained_model():
    losses = [
        float(loss)
        for loss in re.findall(r"test loss (\S+)", output_of("pytorch_lora.py", "--rounds=2", "--passages=8"))
    ]
    assert len(losses) == 3
    assert losses[0] < 6  # Far below that of a guess, which is 10.8.
    assert losses[2] < losses[1] < losses[0] - 0.02


@pytest.mark.quick
def test_the_manual(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in blocks("docs/guides/pytorch.md"):
        exec(block, names)
    assert names["history"][-1]["accuracy"] > 0.7
    assert names["trainer"].round == 5
    assert (tmp_path / "classifier.muster").exists()
    assert capsys.readouterr().out.splitlines()[-1] == "0.75"
