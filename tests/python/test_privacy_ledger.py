"""The account of a private run outlasts crashes."""

import os
import signal
import subprocess
import sys

import pytest
from small_model import make_trainer

import muster

PRIVACY = muster.privacy.Gaussian(clip=1, noise_multiplier=2, delta=1e-5)

# Every client is drawn, so the round that follows the first is killed while it reads a client's data.
CRASHING_RUN = """
import os, signal, sys
from small_model import make_clients, make_trainer
import muster
from muster._training import Loader

def load(start, stop):
    if dying:
        os.kill(os.getpid(), signal.SIGKILL)
    return [column[start:stop] for column in first]

dying = False
first, *others = make_clients()
privacy = muster.privacy.Gaussian(clip=1, noise_multiplier=2, delta=1e-5)
trainer = make_trainer(clients=[Loader(len(first[0]), load), *others], privacy=privacy, checkpoint=sys.argv[1])
trainer.run(1)
dying = True
trainer.step()
"""


def test_each_crash_within_a_round_is_charged(tmp_path):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    for _ in range(2):
        crashed = subprocess.run([sys.executable, "-c", CRASHING_RUN, tmp_path], env=environment, timeout=120)
        assert crashed.returncode == -signal.SIGKILL
    report = make_trainer(privacy=PRIVACY, checkpoint=tmp_path).step()
    assert report["round"] == 2
    assert report["epsilon"] == muster.privacy.epsilon(noise_multiplier=2, rate=1, rounds=4, delta=1e-5)


@pytest.mark.parametrize("harm", [os.remove, lambda path: path.write_bytes(path.read_bytes()[:-1])])
def test_a_run_does_not_resume_without_its_whole_ledger(harm, tmp_path):
    folder = tmp_path / "run"
    trainer = make_trainer(privacy=PRIVACY, checkpoint=folder)
    trainer.run(2)
    trainer.close()
    assert folder.stat().st_mode & 0o077 == 0
    (ledger,) = folder.glob("*ledger*")
    harm(ledger)
    with pytest.raises(muster.Error, match="ledger.*DATA_LOSS"):
        make_trainer(privacy=PRIVACY, checkpoint=folder)
