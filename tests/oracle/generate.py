"""Has TensorFlow compute the cases of the named op families, and writes their golden files."""

import argparse
import faulthandler
import importlib
import os
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent


def generate(family: str) -> bool:
    """Writes the cases that behaved as declared, prints the others, and tells whether all did."""
    cases = importlib.import_module("recorder").Cases()
    importlib.import_module(f"families.{family}").add_cases(cases)
    golden = HERE / "golden" / f"{family}.pb.gz"
    golden.write_bytes(cases.serialize())
    for problem in cases.problems:
        print(problem)
    print(f"{family}: {len(cases)} cases, {golden.stat().st_size // 1024} KiB, {len(cases.problems)} left out")
    return not cases.problems


def main() -> int:
    known = sorted(path.stem for path in (HERE / "families").glob("[a-z]*.py"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="+", choices=known)
    families = parser.parse_args().families

    # TensorFlow reads these when it is imported. Its oneDNN kernels differ from the reference ones in edge cases.
    os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", TF_ENABLE_ONEDNN_OPTS="0", CUDA_VISIBLE_DEVICES="")
    sys.dont_write_bytecode = True
    faulthandler.enable()  # Some bad inputs abort TensorFlow; this shows which case it was.
    if (HERE / "data").is_dir():
        os.chdir(HERE / "data")
    results = [generate(family) for family in families]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
