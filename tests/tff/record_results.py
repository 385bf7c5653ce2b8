"""Runs programs on TFF's own worker, and writes the results that they check to recorded/NAME.npz.

usage: scripts/loopback_only.sh python tests/tff/record_results.py [NAME...]

Without names, it records every program that has a recording. `make record-tff ARGS=...` runs it.
"""

import multiprocessing
import runpy
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path[:0] = [str(HERE / "programs"), str(HERE.parent / "conformance")]

import numpy as np  # noqa: E402
import psutil  # noqa: E402
import recorded  # noqa: E402
import tensorflow_federated as tff  # noqa: E402
from isolation import require_loopback_only  # noqa: E402


def record(name: str) -> None:
    # The context that came with the import has a thread, which a forked process lacks.
    tff.backends.native.set_sync_local_cpp_execution_context()
    recorded.recording = {}
    sys.argv = [str(HERE / "programs" / f"{name}.py")]
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    finally:
        for worker in psutil.Process().children():  # TFF can leave its worker running at exit.
            worker.kill()
    if not recorded.recording:
        sys.exit(f"{name} checks no result against a recording")
    np.savez_compressed(recorded.FOLDER / f"{name}.npz", **recorded.recording)


def main() -> None:
    require_loopback_only()
    failed = []
    for name in sys.argv[1:] or sorted(path.stem for path in recorded.FOLDER.glob("*.npz")):
        print(f"recording {name}", flush=True)
        # Each program needs a process of its own, since seeds are global. Forking saves importing TFF again.
        process = multiprocessing.get_context("fork").Process(target=record, args=[name])
        process.start()
        process.join()
        if process.exitcode != 0:
            failed.append(name)
    if failed:
        sys.exit(f"not recorded: {' '.join(failed)}")


if __name__ == "__main__":
    main()
