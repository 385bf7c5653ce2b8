"""Uses the wheel that is installed in this environment, and nothing else of Muster's."""

import importlib.metadata
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

import muster

TESTS = Path(__file__).resolve().parents[1]
PACKAGE = Path(muster.__file__).parent
SYSTEM = re.compile(r"lib(c|m|mvec|dl|rt|pthread|resolv|gcc_s|stdc\+\+)\.so")


def check_contents():
    assert PACKAGE.is_relative_to(sys.prefix) and (PACKAGE / "py.typed").exists() and (PACKAGE / "_core.pyi").exists()
    needs = [re.match(r"\w+", line)[0] for line in importlib.metadata.requires("muster") if "extra" not in line]
    assert sorted(needs) == ["grpcio", "numpy", "tqdm"], needs
    # This machine may have the libraries that another lacks, so see where each comes from.
    (module,) = PACKAGE.glob("_core.*.so")
    for binary in PACKAGE / "_native" / "muster", module:
        libraries = re.findall(r"(\S+) => (\S+)", subprocess.check_output(["ldd", binary], text=True))
        outside = [name for name, path in libraries if not path.startswith(str(PACKAGE)) and not SYSTEM.match(name)]
        assert libraries and not outside, outside
    assert all(library.name.startswith("muster-") for library in (PACKAGE / "_native" / "lib").iterdir())


def check_training():
    assert Path(shutil.which("muster")).is_relative_to(sys.prefix)
    reports = subprocess.check_output(["muster", "train", "--rounds=3", "--json"]).splitlines()
    last = json.loads(reports[-1])
    assert last["accuracy"] > 0.65, last
    print(f"The wheel trained to an accuracy of {last['accuracy']:.3f}, with weights_hash {last['weights_hash']}.")


def check_package():
    assert muster.load(TESTS / "serialization" / "data" / "sum_of_squares.muster")(np.arange(4)) == 14
    square = muster.computation("float32[2,2]")(lambda x: x @ x)
    assert square([[1, 2], [3, 4]]).tolist() == [[7, 10], [15, 22]]
    # This starts the wheel's program, and reaches it through the wheel's gRPC.
    with muster.Runtime(flags=["--threads=1"]) as runtime:
        assert runtime.invoke(square, np.eye(2)).tolist() == [[1, 0], [0, 1]]


check_contents()
check_training()
check_package()
