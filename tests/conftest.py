"""Has the tests, and the processes that they start, use this checkout's package and program."""

import os
import signal
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

sys.path.insert(0, str(ROOT / "python"))
os.environ["PYTHONPATH"] = ":".join(str(ROOT / name) for name in ("python", "tests/conformance", "tests/support"))
os.environ.setdefault("MUSTER", str(ROOT / "build" / "muster"))

# A shell's background job ignores SIGINT, and so would its children. Tests send it, and TFF stops its worker with it.
signal.signal(signal.SIGINT, signal.default_int_handler)
