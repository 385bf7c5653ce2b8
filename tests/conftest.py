"""Has the tests, and the processes that they start, use this checkout's package and program."""

import os
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

sys.path.insert(0, str(ROOT / "python"))
os.environ["PYTHONPATH"] = str(ROOT / "python")
os.environ.setdefault("MUSTER", str(ROOT / "build" / "muster"))
